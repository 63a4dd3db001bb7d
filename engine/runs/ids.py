"""Tells reads apart, so that each is called once."""

import hashlib
import json
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..basecaller import Basecaller
from ..readers.batch import Batch
from ..writers.text import are_read_names, read_name

logger = logging.getLogger(__name__)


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

    def add_all(self, names: list[str], notes: list[int]) -> list[int]:
        """Gives the rows of those that were not new. One statement does all, without the GIL."""
        first_notes = dict(zip(names[::-1], notes[::-1], strict=True))
        listed = (json.dumps(first_notes),)
        query = self.database.execute
        known = "SELECT json_group_array(key) FROM json_each(?) JOIN seen ON name = key"
        met = set(json.loads(query(known, listed).fetchone()[0]))
        query("INSERT OR IGNORE INTO seen SELECT key, value FROM json_each(?)", listed)
        self.count += len(first_notes) - len(met)
        if not met and len(first_notes) == len(names):
            return []
        return [row for row, name in enumerate(names) if name in met or met.add(name)]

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


def _over_limit(names: list[str], seen: SeenIds, limit: int) -> list[int]:
    """The rows of the new reads for which there is no room."""
    if not limit or seen.count + len(names) <= limit:
        return []
    taken, over = set(), []
    for row, name in enumerate(names):
        if name not in taken and not seen.find(name):
            if seen.count + len(taken) < limit:
                taken.add(name)
            else:
                over.append(row)
    return over


def each_once(
    batches: Iterable[Batch],
    caller: Basecaller,
    seen: SeenIds,
    limit: int,
    past_limit: bool = False,
) -> Iterator[Batch]:
    """Moves reads whose ids came before to `repeats`, and ends when `limit` reads are taken.

    With `past_limit`, the rest of the input is still looked through for reads already called.
    """
    said_clash = False
    for batch in batches:
        reads = batch.reads
        if not are_read_names(reads.ids):
            reads = replace(reads, ids=list(map(record_name, reads.ids)))
        if over := _over_limit(reads.ids, seen, limit):
            if past_limit:
                batch.passed_over = reads.select(over).indices
                reads = reads.without(over)
            else:
                batch.span = range(batch.span.start, reads.indices[over[0]])
                batch.skipped, batch.is_last = [], False
                reads = reads.select(list(range(over[0])))
        # A read that is to be skipped must not keep a later copy from being called.
        if reads and caller.models_for(reads.run and reads.run.chemistry):
            if rows := seen.add_all(reads.ids, reads.signal_checksums):
                batch.repeats, reads = reads.select(rows), reads.without(rows)
            for name, checksum in zip(
                batch.repeats.ids, batch.repeats.signal_checksums, strict=True
            ):
                if not said_clash and seen.find(name) not in ((checksum,), (None,)):
                    said_clash = True
                    message = "%s: read %s has an earlier read's id but other signal; %s"
                    logger.warning(message, reads.path, name, "all such reads count as repeats")
        batch.reads = reads
        yield batch
        if over and not past_limit:
            return
