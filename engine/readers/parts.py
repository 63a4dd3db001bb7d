"""Parts of files, and the markers that stand around their reads."""

from dataclasses import dataclass
from pathlib import Path

from ..reads import RunInfo


@dataclass(frozen=True)
class Part:
    """Reads `start` up to `stop` of one file."""

    path: Path
    start: int = 0
    stop: int | None = None
    size: int = 0
    """Its share of the file in bytes, for showing progress."""


@dataclass(frozen=True)
class Opened:
    """Comes before a part's reads."""

    part: Part
    reads: int


@dataclass(frozen=True)
class Finished:
    """Comes after all else of a part, even one that could not be opened."""

    part: Part


@dataclass(frozen=True)
class Survey:
    reads: int
    runs: list[RunInfo]
