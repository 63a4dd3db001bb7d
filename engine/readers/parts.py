"""Parts of files, and what can be known of a file without reading its signal."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..reads import RunInfo


class Stamp(NamedTuple):
    """Differs after any write to a file: a copy can keep `modified`, but never `changed`."""

    size: int = 0
    modified: int = 0
    changed: int = 0

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


NO_STAMP = Stamp()


@dataclass(frozen=True)
class Part:
    """Reads `start` up to `stop` of one file."""

    path: Path
    start: int = 0
    stop: int | None = None
    size: int = 0
    """Its share of the file in bytes, for showing progress."""
    stamp: Stamp = NO_STAMP


@dataclass(frozen=True)
class Survey:
    reads: int
    runs: list[RunInfo]
