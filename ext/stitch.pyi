from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

def stitch(
    bases: NDArray[np.uint8],
    qualities: NDArray[np.uint8],
    ends: Iterable[int],
    frames: Sequence[int],
    overlap: int,
) -> list[tuple[str, bytes, NDArray[np.uint8]]]:
    """The sequence, qualities and moves of each read, from a batch's [windows, frames] of calls.

    A read's windows run up to its entry of `ends`, and cover its number of `frames`.
    """

def join(left: NDArray[np.uint8], right: NDArray[np.uint8]) -> int:
    """The frame at which to change from one call of some frames to another."""

def base_frame(moves: NDArray[np.uint8], base: int, bases: int) -> int:
    """Where one of the moves' `bases` begins. It counts from the nearer end."""

def mean_error(qualities: bytes, start: int) -> float:
    """Of Phred scores, from `start` on."""
