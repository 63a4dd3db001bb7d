"""The shape of an LSTM-CRF network: convolutions, then LSTMs of one size, then a linear head."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]
GATES = 4
SAFE_EXPONENT = 77
"""The CRF's passes multiply weights in FP32, which ends at e^-87. One state's weight can trail
another's by the range of the scores, for each base of their history."""


@dataclass(frozen=True)
class Activation:
    """The function, if any; then the gain; then clipping."""

    function: str | None = None
    gain: float = 1.0
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True)
class Convolution:
    """Padded with `taps // 2` zeros on either side."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    activation: Activation


@dataclass(frozen=True)
class Layers:
    """Its weights are `convN.weight` and `.bias`; `lstmN.inputs`, `.feedback` and `.bias`, with the
    gates in the order input, forget, candidate, output; and `head.weight` and `.bias`, with the
    rows in the order of the search's moves."""

    convolutions: tuple[Convolution, ...]
    backwards: tuple[bool, ...]
    """For each LSTM, whether it runs from a window's end."""
    history: int
    head: Activation
    stay_score: float | None
    """None where the head scores the stays too."""

    @property
    def size(self) -> int:
        return self.convolutions[-1].outputs

    @property
    def stride(self) -> int:
        return math.prod(layer.stride for layer in self.convolutions)

    @property
    def states(self) -> int:
        return 4**self.history


def score_limit(history: int) -> float:
    return SAFE_EXPONENT / (2 * history + 1)


def head_order(history: int, with_stays: bool) -> NDArray[np.intp]:
    """For each of our moves, its row in ONT's head.

    Theirs are [new state, base that leaves], after a stay if there is one, and a state's newest
    base is its last digit. Ours are [new base, old state], and the newest is the first digit.
    """
    rows = np.arange(4**history * (4 + with_stays)).reshape((4,) * history + (-1,))
    moves = np.moveaxis(rows[..., with_stays:], -1, 0).T.ravel()
    return np.concatenate([rows[..., 0].T.ravel(), moves]) if with_stays else moves
