"""Pore tables: the expected current of each k-mer."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import kmer_indices
from ...engine.errors import InputError
from ...engine.models.signal_rules import QUANTILE
from ...engine.signal.scaling import rescaled
from ...engine.support.user_files import Row, column_name, read_rows

LEAD = 1
"""A base's label starts when the base this far before it dominates the current."""
_KMER = re.compile("[ACGTU]+", re.I)
_LEVEL_COLUMN = re.compile(r"((level|current)[_.])?mean|(mean_)?(level|current)|pa")


@dataclass(frozen=True)
class PoreTable:
    levels: NDArray[np.float32]
    """By k-mer in alphabetical order, scaled like a read."""
    size: int
    first: int
    """Where the k-mer starts, relative to the base whose label covers its current."""

    def levels_of(self, bases: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.levels[kmer_indices(bases, self.size, self.first)]


def _levels_by_kmer(path: Path, rows: list[Row]) -> dict[str, float]:
    first = next((n for n, (_, cells) in enumerate(rows) if _is_entry(cells)), None)
    if first is None:
        raise InputError(f"{path} is not a pore table: no row has a k-mer and then its level")
    header = [column_name(cell) for cell in rows[first - 1][1]] if first else []
    named = [n for n, name in enumerate(header) if _LEVEL_COLUMN.fullmatch(name)]
    levels: dict[str, float] = {}
    column, size = (named[0] if named else 1), len(rows[first][1][0])
    # Between spaces an empty cell leaves no trace, and a decimal comma can make a cell of its own.
    width = len(header if named else rows[first][1])
    for line, cells in rows[first:]:
        kmer = cells[0].upper().replace("U", "T")
        try:
            if not _KMER.fullmatch(kmer) or len(kmer) != size:
                raise ValueError(f"'{cells[0]}' is not {size} of A, C, G and T")
            if len(cells) < width or any(cells[width:]):
                raise ValueError(f"it has {len(cells)} cells, and not {width}")
            if kmer in levels:
                raise ValueError(f"{kmer} is there twice")
            if (level := _number(cells[column])) is None:
                raise ValueError(f"the level of {kmer} is '{cells[column]}', and not a number")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        levels[kmer] = level
    after = (cells[column + 1 : column + 2] for _, cells in rows[first:])
    if not named and all(v.is_integer() for v in levels.values()) and all(map(_is_whole, after)):
        raise InputError(f"{path} seems to have decimal commas: save it with decimal points")
    return levels


def _is_whole(cells: list[str]) -> bool:
    return bool(cells) and cells[0].isdigit()


def _is_entry(cells: list[str]) -> bool:
    return bool(_KMER.fullmatch(cells[0])) and any(_number(c) is not None for c in cells[1:])


def _number(cell: str) -> float | None:
    try:
        number = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def load_pore_table(path: Path) -> PoreTable:
    """Rows of a k-mer and then its level, unless a header puts them elsewhere."""
    rows = [
        (line, cells if len(cells) > 1 else cells[0].split())
        for line, cells in read_rows(path, "k-?mers?")
    ]
    headed = ([column_name(cell).replace("_", "") for cell in cells] for _, cells in rows[:50])
    if column := next((names.index("kmer") for names in headed if "kmer" in names), 0):
        rows = [(line, [*cells[column:], *cells[:column]]) for line, cells in rows]
    found = _levels_by_kmer(path, rows)
    size = len(next(iter(found)))
    if len(found) != 4**size:
        raise InputError(f"{path} has {len(found):,} of the {4**size:,} k-mers of {size} bases")
    levels = np.array([found[kmer] for kmer in sorted(found)], np.float32)
    if not np.ptp(np.quantile(levels, [0.1, 0.9])):
        raise InputError(f"{path} gives nearly all k-mers the same level")
    levels = rescaled(levels, QUANTILE)
    influence = [levels.reshape((4,) * size).var(axis=axis).mean() for axis in range(size)]
    return PoreTable(levels, size, first=-int(np.argmax(influence)) - LEAD)
