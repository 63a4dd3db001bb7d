"""The form in which a GPU sends a CRF's posterior: 64 bytes a frame, whatever the history."""

import numpy as np
from numpy.typing import NDArray

from ...ext.search import CODES_PER_NAT, EVEN_CODE, KEPT_MOVES, ONE_IN

FRAME = np.dtype([("columns", "u2", KEPT_MOVES), ("codes", "u1", KEPT_MOVES), ("history", "u1")])
"""The likeliest moves first. A column is 8 * state + move, and a code is a rounded logit."""
NO_COLUMN = 7
"""With a code of 0, it fills the places that a frame has no moves for."""


def best_moves(posterior: NDArray[np.float32]) -> NDArray[np.uint8]:
    """What the GPU's kernel makes of [windows, frames, moves], as [windows, frames, 64]."""
    states = posterior.shape[-1] // 5
    best = np.argpartition(posterior, -KEPT_MOVES)[..., -KEPT_MOVES:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(posterior, best, -1)), -1)
    chances = np.take_along_axis(posterior, best, -1).clip(1e-6, 1 - 1e-6)
    codes = np.rint(EVEN_CODE + CODES_PER_NAT * np.log(chances / (1 - chances))).clip(0, 255)
    frames = np.empty((*posterior.shape[:-1], 1), FRAME)
    kept = chances > 1 / ONE_IN
    frames["columns"][..., 0, :] = np.where(kept, best % states * 8 + best // states, NO_COLUMN)
    frames["codes"][..., 0, :] = np.where(kept, codes, 0)
    frames["history"] = states.bit_length() // 2
    return frames.view(np.uint8)


def all_moves(sparse: NDArray[np.uint8], states: int) -> NDArray[np.float32]:
    """The inverse of `best_moves`, with 0 for the moves that were not kept."""
    frames = sparse.view(FRAME)[..., 0]
    chances = 1 / (1 + np.exp((EVEN_CODE - frames["codes"].astype(np.float32)) / CODES_PER_NAT))
    table = np.zeros((*frames.shape, 8 * states), np.float32)
    np.put_along_axis(table, frames["columns"] % (8 * states), chances, -1)
    by_state = table.reshape(*frames.shape, states, 8)[..., :5]
    return by_state.swapaxes(-1, -2).reshape(*frames.shape, 5 * states)
