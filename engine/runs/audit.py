"""Holds a run's output against its input, read by read.

A read is withdrawn from the output if its file is missing, if an earlier shard has it too, or if
the input now has other signal or metadata under its id. A call whose read has left the input is
kept, as it could not be made again.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Container
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import OutputError
from ..pipeline.tally import Counts
from ..readers.parts import Stamp
from ..support.files import sha256_of
from ..writers.records import RecordFormat
from .coverage import Span
from .folder import RunFolder
from .ids import SeenIds
from .job import Hooks
from .journal import Commit
from .store import ABSENT, UNKNOWN, Row, ShardStore

logger = logging.getLogger(__name__)

CACHE_KILOBYTES = 64_000
INDEXES = (".bai", ".crai", ".csi", ".fai", ".gzi", ".md5", ".sha256")


class OutputCheck:
    """Refuses files that are not as the run wrote them, rather than overwrite a user's work."""

    def __init__(self, folder: RunFolder, records: RecordFormat, hooks: Hooks) -> None:
        self._folder, self._kind, self._hooks = folder, records.kind, hooks
        self._suffixes = f".{records.kind}", records.suffix
        self._sound: set[tuple[str, Stamp]] = set()

    def missing(self, stores: list[ShardStore]) -> set[str]:
        folder = self._folder.path
        digests = {
            spool.path: spool.sha256 for store in stores for spool in store.published.values()
        }
        present = {
            str(Path(parent, name).relative_to(folder))
            for verdict in ("pass", "fail")
            for parent, _, names in os.walk(folder / f"{self._kind}_{verdict}", followlinks=True)
            for name in names
            if name[0] != "."
        }
        missing = {name for name in digests.keys() - present if not (folder / name).exists()}
        for name in sorted(present - digests.keys()):
            # A file that was compressed is not lost, and calling it again would double its reads.
            packed = name.rpartition(".")[0] in missing and not name.endswith(INDEXES)
            if packed or name.endswith(self._suffixes):
                advice = "unpack it, or move it out" if packed else "move it out"
                self._refuse(f"{folder / name} is not one of the run's files: {advice}")
        self._sound.update(*(store.stamps.items() for store in stores))
        for name in sorted(digests.keys() - missing):
            self._hooks.stop_if_asked()
            state = name, Stamp.of((folder / name).stat())
            if state not in self._sound and sha256_of(folder / name) != digests[name]:
                self._refuse(
                    f"{folder / name} has changed since it was written: put the original back, "
                    "or remove it to have its reads called again"
                )
            self._sound.add(state)
        return missing

    def _refuse(self, message: str) -> None:
        self._folder.manifest.unlink(missing_ok=True)
        raise OutputError(message)


@dataclass
class Findings:
    counts: Counts = field(default_factory=Counts)
    withdrew: bool = False
    uncalled: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    """By source: reads that were sighted, but are not in the output."""
    surplus: Counter[str] = field(default_factory=Counter)
    """By the source that they were called from: reads that the input no longer has."""


def _is_plain(stores: list[ShardStore], sources: Container[str]) -> bool:
    """Whether one shard called every read that it met, in files that are still as they were.
    Most runs are so, and need not pay for a look-up of each read."""
    state = stores[0].state
    if stores[1:] or state.edition or not all(key in sources for key in state.sources):
        return False
    return stores[0].count_sightings() == sum(each.reads for each in state.attempts.values())


def _journal_counts(state: Commit) -> Counts:
    """These hold as long as no read was withdrawn."""
    counts = Counts()
    for attempt in state.attempts.values():
        counts.add_called(0, 0, attempt.bases, attempt.samples, attempt.reads)
    for spool in state.spools.values():
        counts.add_called(spool.records, spool.records * spool.has_passes, 0, 0, 0)
    return counts


def _count(counts: Counts, rows: list[Row], samples: int) -> None:
    passed = bases = 0
    for row in rows:
        passed, bases = passed + row.passed, bases + row.bases
    counts.add_called(len(rows), passed, bases, samples)


def audit(stores: list[ShardStore], sources: Container[str], missing: set[str]) -> Findings:
    """`sources` are the input as it is now, and `missing` the output files that are gone."""
    found = Findings()
    if not missing and _is_plain(stores, sources):
        return Findings(_journal_counts(stores[0].state))
    for name in sorted(missing):
        logger.warning("%s is missing: those of its reads in the input are called again", name)
    with closing(SeenIds()) as kept:
        query = kept.database.execute
        query(f"PRAGMA cache_size = -{CACHE_KILOBYTES}")
        query(
            "CREATE TABLE input (name TEXT, checksum INT, source TEXT, place INT, samples INT,"
            " PRIMARY KEY (name, source, place)) WITHOUT ROWID"
        )
        kept.database.executemany(
            "INSERT OR IGNORE INTO input VALUES (?, ?, ?, ?, ?)",
            (cells for store in stores for cells in store.sightings() if cells[2] in sources),
        )
        outdated = 0
        for store in stores:
            lost = {n for n, spool in store.state.spools.items() if spool.path in missing}
            unwanted = set()
            for place, rows in enumerate(store.reads()):
                name, checksum = rows[0].parent, rows[0].checksum
                copies = query("SELECT checksum, samples FROM input WHERE name = ?", (name,))
                copies = copies.fetchall()
                samples = [n for other, n in copies if checksum in (other, UNKNOWN)]
                outdated += (is_outdated := bool(copies and not samples and checksum >= 0))
                is_lost = any(row.spool in lost or row.checksum == ABSENT for row in rows)
                if is_outdated or is_lost or not kept.add(name):
                    unwanted.add(place)
                    continue
                _count(found.counts, rows, sum(samples[:1]))
                found.counts.add_duplicates(len(copies[1:]))
                if not copies:
                    found.surplus[rows[0].source] += 1
            if unwanted:
                store.withdraw(unwanted)
                found.withdrew = True
        uncalled = "SELECT source, min(place), max(place) + 1 FROM input"
        uncalled += " WHERE name NOT IN (SELECT name FROM seen) GROUP BY source"
        for source, *span in query(uncalled):
            found.uncalled[source].append(tuple(span))
    if outdated:
        logger.warning("%d reads have changed in the input, and are called again", outdated)
    return found
