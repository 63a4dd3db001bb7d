"""Sequences as arrays of 0-3 for A, C, G, T, and their k-mers."""

import numpy as np
from numpy.typing import NDArray

NOT_A_BASE = 4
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
