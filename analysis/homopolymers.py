"""The lengths at which a reference's homopolymers, its runs of one base, were called."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .sequence import Columns


def runs_of(bases: NDArray[np.uint8]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each run's first position, and its length."""
    starts = np.flatnonzero(np.diff(bases.astype(np.int16), prepend=-1))
    return starts, np.diff(starts, append=len(bases))


@dataclass(frozen=True)
class CalledRuns:
    """For each run of an alignment's reference, the longest run of the call that matches it."""

    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]
    called_starts: NDArray[np.int64]
    called_lengths: NDArray[np.int64]
    """0 where no base of the run was matched."""

    @classmethod
    def of(cls, columns: Columns) -> "CalledRuns":
        (starts, lengths), (own_starts, own_lengths) = map(
            runs_of, (columns.reference, columns.called)
        )
        run = np.arange(len(starts)).repeat(lengths)[columns.reference_position[columns.matches]]
        own = np.arange(len(own_starts)).repeat(own_lengths)[columns.call_position[columns.matches]]
        longest = np.zeros(len(starts), np.int64)
        np.maximum.at(longest, run, own_lengths[own] * len(columns.called) + own_starts[own])
        called_lengths, called_starts = np.divmod(longest, len(columns.called))
        return cls(starts, lengths, called_starts, called_lengths)
