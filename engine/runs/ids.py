"""Tells reads apart, so that each is called once."""

import hashlib
import logging
import sqlite3
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from threading import Event

from ..basecaller import Basecaller
from ..reads import UNKNOWN_RUN, Read
from ..writers.text import read_name
from .job import Job

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Sighted:
    """Comes before a read's outcome, or in its place if the read's id came earlier."""

    name: str
    index: int
    checksum: int
    samples: int
    repeated: bool


@dataclass(frozen=True, slots=True)
class OverLimit:
    """In place of a read that would be one more than the job allows."""

    index: int


class SeenIds:
    """A set that spills to a temporary file, so that memory does not grow with the run."""

    def __init__(self) -> None:
        self.database = sqlite3.connect("")
        self.database.execute("PRAGMA journal_mode = OFF")
        self.database.execute("CREATE TABLE seen (name TEXT PRIMARY KEY, note) WITHOUT ROWID")
        self.count = 0

    def add(self, name: str, note: int | None = None) -> bool:
        """Whether it is new. Only the first note is kept."""
        insert = "INSERT OR IGNORE INTO seen VALUES (?, ?)"
        new = self.database.execute(insert, (name, note)).rowcount
        self.count += new
        return bool(new)

    def find(self, name: str) -> tuple[int | None] | None:
        """Its note, if it was added."""
        return self.database.execute("SELECT note FROM seen WHERE name = ?", (name,)).fetchone()

    def close(self) -> None:
        self.database.close()


def record_name(read_id: str) -> str:
    """An id that records cannot hold gets a tail, or two that are cleaned alike would be one."""
    name = read_name(read_id)
    if name == read_id:
        return name
    return f"{name[:240]}_{hashlib.sha256(read_id.encode(errors='replace')).hexdigest()[:12]}"


def _checksum(read: Read, of_signal: int) -> int:
    """Of all that a user might correct in a file, and that would show in the read's record."""
    run = read.run or UNKNOWN_RUN
    facts = run.run_id, run.flow_cell_id, run.flow_cell, run.kit, run.sample_id, run.experiment_id
    return zlib.crc32(ascii((facts, read.calibration, read.channel)).encode(), of_signal)


def job_outcomes(
    caller: Basecaller,
    items: Iterable[object],
    job: Job,
    seen: SeenIds,
    cancel: Event | None,
    past_limit: bool = False,
) -> closing[Generator[object]]:
    """The caller's outcomes, with each id called once and no more reads than the job allows.

    With `past_limit`, the rest of the input is still looked through for reads already called.
    """

    def sighted() -> Iterator[object]:
        said_clash = False
        for item in items:
            if not isinstance(item, Read):
                yield item
                continue
            name = record_name(item.read_id)
            if 0 < job.max_reads <= seen.count and not seen.find(name):
                if not past_limit:
                    return
                yield OverLimit(item.index)
            elif not caller.model_for(item.run and item.run.chemistry):
                yield item  # To be skipped, which must not keep a later copy from being called.
            else:
                of_signal = zlib.crc32(item.signal.data)
                new = seen.add(name, of_signal)
                checksum = _checksum(item, of_signal)
                yield Sighted(name, item.index, checksum, len(item.signal), not new)
                if new:
                    yield item if name == item.read_id else replace(item, read_id=name)
                elif not said_clash and seen.find(name) not in ((of_signal,), (None,)):
                    said_clash = True
                    message = "%s: read %s has an earlier read's id but other signal; %s"
                    logger.warning(message, item.path, name, "all such reads count as repeats")

    return closing(caller.outcomes(sighted(), cancel))
