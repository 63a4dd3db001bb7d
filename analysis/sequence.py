"""Sequences as arrays of 0-3 for A, C, G, T, their k-mers, and their alignments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

NOT_A_BASE = 4
INSERTION, DELETION = 1, 2
_CODES = np.full(256, NOT_A_BASE, np.uint8)
_CODES[list(b"ACGTacgtUu")] = [0, 1, 2, 3, 0, 1, 2, 3, 3, 3]


def encode(sequence: str) -> NDArray[np.uint8]:
    return _CODES[np.frombuffer(sequence.encode("ascii", "replace"), np.uint8)]


def decode(bases: NDArray[np.uint8]) -> str:
    return np.frombuffer(b"ACGTN", np.uint8)[bases].tobytes().decode()


def kmer_indices(bases: NDArray[np.uint8], size: int, first: int) -> NDArray[np.int64]:
    """For each position, the alphabetical rank of the k-mer that starts `first` bases from it.

    Beyond the ends, and in place of N, stands A.
    """
    margin = abs(first) + size
    padded = np.pad(bases % 4, margin).astype(np.int64)
    indices = np.zeros(len(bases), np.int64)
    for offset in range(margin + first, margin + first + size):
        indices = indices * 4 + padded[offset : offset + len(bases)]
    return indices


@dataclass(frozen=True)
class Columns:
    """An alignment column by column, along the reference's forward strand."""

    called: NDArray[np.uint8]
    reference: NDArray[np.uint8]
    in_call: NDArray[np.bool_]
    in_reference: NDArray[np.bool_]
    gap_length: NDArray[np.int64]
    """Of the insertion or deletion that a column is part of, or 0."""

    @classmethod
    def of(cls, aligner: Any, hit: Any, call: NDArray[np.uint8]) -> "Columns":
        """For one of mappy's hits of the whole `call`."""
        called = call[hit.q_st : hit.q_en] % 4
        reference = encode(aligner.seq(hit.ctg, hit.r_st, hit.r_en))
        return cls.from_cigar(called if hit.strand > 0 else 3 - called[::-1], reference, hit.cigar)

    @classmethod
    def from_cigar(
        cls, called: NDArray[np.uint8], reference: NDArray[np.uint8], cigar: list[tuple[int, int]]
    ) -> "Columns":
        lengths, operations = np.array(cigar).T
        return cls(
            called,
            reference,
            np.repeat(operations != DELETION, lengths),
            np.repeat(operations != INSERTION, lengths),
            np.repeat(lengths * np.isin(operations, (INSERTION, DELETION)), lengths),
        )

    @cached_property
    def call_position(self) -> NDArray[np.int64]:
        """In a gap, that of the base before it."""
        return np.maximum(self.in_call.cumsum() - 1, 0)

    @cached_property
    def reference_position(self) -> NDArray[np.int64]:
        return np.maximum(self.in_reference.cumsum() - 1, 0)

    @cached_property
    def matches(self) -> NDArray[np.bool_]:
        same = self.called[self.call_position] == self.reference[self.reference_position]
        return same & self.in_call & self.in_reference


def smoothed(values: NDArray[Any], width: int) -> NDArray[np.float64]:
    totals = np.pad(values, (width // 2 + 1, width // 2 - 1), "edge").cumsum()
    return (totals[width:] - totals[:-width]) / width
