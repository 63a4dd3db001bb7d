"""Where each channel lies on a flow cell. 0 is a place without one."""

import numpy as np
from numpy.typing import NDArray


def _flongle() -> NDArray[np.int64]:
    """Ten rows of 13, of which the outer two at each side are one short."""
    return np.insert(np.arange(1, 127), [12, 24, 114, 126], 0).reshape(10, 13)[::-1]


def _minion() -> NDArray[np.int64]:
    """Eight blocks of 64, each in two halves that face each other."""
    blocks = np.arange(1, 513).reshape(8, 2, 4, 8)[-np.arange(8)]
    return np.concatenate([blocks[:, 1], blocks[:, 0, :, ::-1]], axis=2).reshape(32, 16).T


def _promethion() -> NDArray[np.int64]:
    """Twelve blocks of 250, side by side."""
    return np.hstack(list(np.arange(1, 3001).reshape(12, 25, 10)))


_LAYOUTS = {"FLG": _flongle, "MIN": _minion, "PRO": _promethion}


def channel_layout(product_codes: list[str], highest_channel: int) -> NDArray[np.int64] | None:
    """By the flow cells' product code, or else the smallest that has all the channels."""
    named = [kind for kind in _LAYOUTS if any(kind in code.upper() for code in product_codes)]
    layouts = (_LAYOUTS[kind]() for kind in [*named, *_LAYOUTS])
    return next((layout for layout in layouts if highest_channel <= layout.max()), None)
