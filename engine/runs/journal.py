"""A shard's journal: a line for each commit, which together say what is safely on disk."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import OutputError
from ..reads import Skipped
from ..tally import Skips
from .job import Counts

DONE = -1
"""The position of a file that has been read to its end."""


@dataclass
class Spool:
    """An output file while it grows."""

    path: str
    """Its final place, within the run folder."""
    key: str
    size: int = 0
    records: int = 0
    sealed: bool = False


@dataclass
class Commit:
    """What changed since the one before."""

    spools: dict[int, Spool] = field(default_factory=dict)
    summary_size: int = 0
    positions: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By input file: the index of its next read, and its size."""
    restarted: list[str] = field(default_factory=list)
    """Input files that are read again from the start, whose earlier faults no longer count."""
    skips: Skips = field(default_factory=Skips)
    counts: Counts = field(default_factory=Counts)
    devices: list[str] = field(default_factory=list)
    seconds: float = 0.0
    finished: bool = False

    def line(self) -> bytes:
        table = vars(self) | {
            "spools": {number: vars(spool) for number, spool in self.spools.items()},
            "skips": [skip_to_dict(skipped) for skipped in self.skips],
            "counts": vars(self.counts),
        }
        return json.dumps(table).encode() + b"\n"

    def absorb(self, line: bytes) -> None:
        later = json.loads(line)
        self.spools |= {int(number): Spool(**spool) for number, spool in later["spools"].items()}
        self.positions |= {path: tuple(position) for path, position in later["positions"].items()}
        self.skips.forget(set(map(Path, later["restarted"])))
        for skipped in later["skips"]:
            self.skips.add(skip_from_dict(skipped))
        self.counts += Counts(**later["counts"])
        self.devices = list(dict.fromkeys(self.devices + later["devices"]))
        self.seconds += later["seconds"]
        self.summary_size, self.finished = later["summary_size"], later["finished"]


def skip_to_dict(skipped: Skipped) -> dict[str, Any]:
    return asdict(skipped) | {"path": skipped.path and str(skipped.path)}


def skip_from_dict(table: dict[str, Any]) -> Skipped:
    return replace(Skipped(**table), path=table["path"] and Path(table["path"]))


def replay(path: Path) -> tuple[Commit, int]:
    """All commits as one, and the length of their lines. A last line cut short is no commit."""
    state, size = Commit(), 0
    if path.exists():
        with path.open("rb") as file:
            for line in filter(lambda line: line.endswith(b"\n"), file):
                try:
                    state.absorb(line)
                except (ValueError, KeyError, TypeError) as error:
                    raise OutputError(
                        f"the journal {path} is damaged: start a new folder"
                    ) from error
                size += len(line)
    return state, size


def append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def roll_back(path: Path, size: int) -> None:
    """Drop what was written after the last commit."""
    path.touch()
    if path.stat().st_size < size:
        raise OutputError(f"{path} has lost data that was written to it: start a new folder")
    os.truncate(path, size)
