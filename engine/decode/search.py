"""Turns the scores of a batch of windows into bases and qualities by frame."""

import numpy as np
from numpy.typing import NDArray

from ...ext.crf import move_posterior
from ...ext.search import SHORTEST_SIZED_RUN, search_crf, search_ctc
from ..models.homopolymers import RunLengths

DEFAULT_BEAM = 3
BEAM_CUT = 0.01
"""Extensions less likely than this are not tried."""
PIECE_WINDOWS = 32
"""A GPU's batch is decoded in pieces of this many windows, on as many threads as are free."""

Posterior = NDArray[np.float32] | NDArray[np.uint8]
"""[windows, frames, moves]: the probability of each move given the whole window. A GPU sends a
CRF's as the bytes of `sparse.FRAME`."""


def posterior_of(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the network's scores, [windows, frames, moves]."""
    if scores.shape[2] == 5:
        return np.exp(scores)
    posterior = np.empty_like(scores)
    for window, result in zip(scores, posterior, strict=True):
        move_posterior(window, result)
    return posterior


def beam_search(
    posterior: Posterior,
    frames: NDArray[np.int32],
    width: int = DEFAULT_BEAM,
    paths: int = 0,
    run_lengths: RunLengths | None = None,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """For the first `frames` of each window: the base that starts in each frame (1-4, or 0 for
    none), and its uncalibrated chance of being wrong. A CRF's call is edited towards the consensus
    of `paths` paths, if any, and its homopolymers are sized by `run_lengths`."""
    bases = np.zeros(posterior.shape[:2], np.uint8)
    errors = np.ones(posterior.shape[:2], np.float32)
    if posterior.shape[2] == 5:
        search_ctc(np.asarray(posterior, np.float32), frames, width, BEAM_CUT, bases, errors)
    else:
        rule = run_lengths and np.array([run_lengths.offset, *run_lengths.steps], np.float32)
        search_crf(posterior, frames, width, BEAM_CUT, bases, errors, True, paths, rule)
    return bases, errors


def shortest_sized_run(scores_per_frame: int) -> int:
    """A shorter homopolymer keeps the length that the search gave it."""
    return max(SHORTEST_SIZED_RUN, (scores_per_frame // 5).bit_length() // 2)
