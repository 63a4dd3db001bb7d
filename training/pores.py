"""Pore tables: the expected current of each k-mer."""

import gzip
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..engine.errors import InputError, first_line
from ..engine.signal import QUANTILE, rescaled
from .sequence import encode, kmer_indices

LEAD = 1
"""A base's label starts when the base this far before it dominates the current."""
_ROW = re.compile(
    r'^[" ]*([ACGTU]+)[" ]*[ \t,;][" \t]*([-+]?[\d.]+(?:e[-+]?\d+)?)("?,\d)?', re.I | re.M
)


@dataclass(frozen=True)
class PoreTable:
    levels: NDArray[np.float32]
    """By k-mer in alphabetical order, scaled like a read."""
    size: int
    first: int
    """Where the k-mer starts, relative to the base whose label covers its current."""

    def levels_of(self, bases: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.levels[kmer_indices(bases, self.size, self.first)]


def load_pore_table(path: Path) -> PoreTable:
    """Rows of a k-mer and its level. A header and further columns are ignored."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            text = file.read()
    except (OSError, UnicodeError, EOFError) as error:
        raise InputError(f"cannot read the pore table {path}: {first_line(error)}") from error
    rows = _ROW.findall(text)
    if any(row[2] for row in rows) and re.search(r"[\t;]", text):
        raise InputError(f"{path} has decimal commas: save it with decimal points")
    size = len(rows[0][0]) if rows else 0
    distinct = {row[0].upper() for row in rows if len(row[0]) == size}
    if not len(distinct) == len(rows) == 4**size:
        raise InputError(
            f"{path} is not a pore table: each k-mer needs one row, with its level next"
        )
    kmers = encode("".join(row[0] for row in rows)).reshape(-1, size)
    levels = np.empty(4**size, np.float32)
    levels[kmers @ 4 ** np.arange(size)[::-1]] = [float(row[1]) for row in rows]
    levels = rescaled(levels, QUANTILE)
    influence = [levels.reshape((4,) * size).var(axis=axis).mean() for axis in range(size)]
    return PoreTable(levels, size, first=-int(np.argmax(influence)) - LEAD)
