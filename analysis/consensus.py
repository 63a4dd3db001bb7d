"""The errors that are left when the reads over each base of the reference vote on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .homopolymers import runs_of
from .sequence import NOT_A_BASE, Columns, encode

MIN_DEPTH = 10
MIN_BASES = 1000
"""Fewer that are deep enough give no figure."""
LONG_RUN = 4
BLOCK, MAX_BLOCKS = 1 << 14, 512
"""Votes are kept for the first 8 million bases that reads fall on, which bounds the memory."""
DELETED, INSERTED = 4, 5
"""The kinds of vote, after the four bases. An insertion counts at the base that follows it."""


@dataclass(frozen=True)
class Consensus:
    """Errors in 100,000 of the `bases` that have `MIN_DEPTH` reads or more."""

    bases: int
    depth: float
    errors: float
    mismatches: float
    short_runs: float
    long_runs: float
    other_deletions: float
    other_insertions: float


class Votes:
    def __init__(self, aligner: Any) -> None:
        self._aligner = aligner
        self._blocks: dict[tuple[str, int], NDArray[np.uint32]] = {}

    def add(self, contig: str, start: int, columns: Columns) -> None:
        aligned = columns.in_reference
        called = np.where(columns.in_call, columns.called[columns.call_position], DELETED)[aligned]
        follows_insertion = np.r_[False, ~aligned[:-1]][aligned]
        for number in range(start // BLOCK, (start + len(called) - 1) // BLOCK + 1):
            if (contig, number) not in self._blocks:
                if len(self._blocks) == MAX_BLOCKS:
                    continue
                self._blocks[contig, number] = np.zeros((BLOCK, INSERTED + 1), np.uint32)
            votes, offset = self._blocks[contig, number], start - number * BLOCK
            own = np.arange(max(-offset, 0), min(BLOCK - offset, len(called)))
            votes[own + offset, called[own]] += 1
            votes[own + offset, INSERTED] += follows_insertion[own]

    def consensus(self) -> Consensus | None:
        totals = sum((self._count(*place) for place in self._blocks), np.zeros(7))
        bases, reads, *errors = totals.tolist()
        if bases < MIN_BASES:
            return None
        rates = [1e5 * count / bases for count in errors]
        return Consensus(int(bases), reads / bases, sum(rates), *rates)

    def _count(self, contig: str, number: int) -> NDArray[np.int64]:
        """The deep bases, their reads, and their errors of each kind."""
        reference = encode(self._aligner.seq(contig, number * BLOCK, (number + 1) * BLOCK))
        votes = self._blocks[contig, number][: len(reference)]
        depth = votes[:, :INSERTED].sum(1)
        deep = (depth >= MIN_DEPTH) & (reference != NOT_A_BASE)
        lengths = runs_of(reference)[1]
        in_run = lengths.repeat(lengths) >= LONG_RUN
        deleted, inserted = 2 * votes[:, DELETED] > depth, 2 * votes[:, INSERTED] > depth
        right = votes[np.arange(len(reference)), reference % 4]
        kinds = [
            np.ones(len(reference)),
            depth,
            ~deleted & (votes[:, :DELETED].max(1) > right),
            *(gap & place for place in (in_run, ~in_run) for gap in (deleted, inserted)),
        ]
        return np.array(kinds, np.int64) @ deep
