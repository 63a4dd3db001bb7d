"""A shard's journal: a line for each commit, which together say what is safely on disk."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import OutputError
from .coverage import Source

WRITE_BYTES = 1 << 18

Bytes = bytes | NDArray[np.uint8]


@dataclass
class Spool:
    """An output file, from its first record on."""

    path: str
    """Its final place, within the run folder."""
    key: str
    staged: str
    """Its name in the shard's folder, until it is published."""
    size: int = 0
    records: int = 0
    sha256: str | None = None
    """None while it grows."""
    index_sha256: str | None = None
    """None unless it is sorted, and has an index."""

    @property
    def has_passes(self) -> bool:
        return self.path.partition("/")[0].endswith("_pass")


@dataclass
class Attempt:
    """What one process did for one shard."""

    shard: int
    started_at: str
    catcaller_version: str
    device: str
    """With the back end and precision."""
    reads: int = 0
    bases: int = 0
    samples: int = 0
    seconds: float = 0.0


@dataclass
class Commit:
    """What changed since the one before."""

    spools: dict[int, Spool] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    runs: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the report: each sequencing run that was met, with the model that called it."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the shard's ledger and its list of sightings."""
    edition: int = 0
    """Of the ledger, which is written anew when reads are withdrawn."""
    finished: bool = False
    """Whether the shard has tried all that it was dealt."""

    def line(self) -> bytes:
        return json.dumps(self, default=vars).encode() + b"\n"

    def absorb(self, line: bytes) -> None:
        later = json.loads(line)
        self.spools |= {int(number): Spool(**spool) for number, spool in later["spools"].items()}
        for key, table in later["sources"].items():
            source = Source(**table | {"covered": tuple(map(tuple, table["covered"]))})
            self.sources[key] = source.joined(self.sources.get(key))
        self.attempts |= {key: Attempt(**table) for key, table in later["attempts"].items()}
        self.runs |= later.get("runs", {})
        self.sizes |= later["sizes"]
        self.edition = max(self.edition, later["edition"])
        self.finished |= later["finished"]

    def cover(self, key: str, source: Source, start: int, stop: int) -> None:
        if start < stop:
            self.sources[key] = replace(source, covered=((start, stop),)).joined(
                self.sources.get(key)
            )


def whole_lines(path: Path) -> Iterator[bytes]:
    """A last line cut short is no commit."""
    if path.exists():
        with path.open("rb") as file:
            yield from (line for line in file if line.endswith(b"\n"))


@contextmanager
def journal_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise OutputError(f"the journal {path} is damaged: start a new folder") from error


def replay(path: Path) -> tuple[Commit, int]:
    """All commits as one, and the length of their lines."""
    state, size = Commit(), 0
    with journal_errors(path):
        for line in whole_lines(path):
            state.absorb(line)
            size += len(line)
    return state, size


def append(path: Path, pieces: Iterable[Bytes]) -> int:
    """Gives the file's new size."""
    with path.open("ab", WRITE_BYTES) as file:
        file.writelines(pieces)  # pyright: ignore
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def roll_back(path: Path, size: int) -> None:
    """Drop what was written after the last commit."""
    found = path.stat().st_size if path.exists() else 0
    if found < size:
        raise OutputError(f"{path} has lost data that was written to it: start a new folder")
    if found > size:
        os.truncate(path, size)
