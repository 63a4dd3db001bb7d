"""Calls parts of the input into a shard's store, and commits as it goes."""

import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Self
from uuid import uuid4

from ..basecaller import Basecaller
from ..pipeline.flow import Called
from ..pipeline.tally import Skips, Tally, total_size
from ..readers import Finished, Opened, Part, ReaderProcess
from ..reads import Skipped
from ..support.version import __version__
from .coverage import END, Source, parts_left
from .folder import RunFolder
from .ids import OverLimit, SeenIds, Sighted, job_outcomes
from .job import Hooks, Job
from .journal import Attempt, Commit, replay
from .plan import shard_parts
from .spools import Spools
from .store import SIGHTINGS, ShardStore, ledger_line, sighting_line

COMMIT_SECONDS = 3.0
COMMIT_BYTES = 8 << 20


class _Cursor:
    """Follows one part. A read that gives no outcome was not asked for, and so is covered."""

    def __init__(self, folder: RunFolder, part: Part, reads: int) -> None:
        self.key, self.stop = folder.key(part), END if part.stop is None else part.stop
        size, modified, _ = part.stamp
        self.source = Source(folder.relative(part.path), size, modified, part.start + reads)
        self.start = self.next = part.start
        self.faulty = False

    def note(self, commit: Commit) -> None:
        commit.cover(self.key, self.source, self.start, self.next)
        self.start = self.next

    def leave_gap(self, commit: Commit, index: int | None, reads: int) -> None:
        self.faulty = True
        if index is not None:
            self.next = index
            self.note(commit)
            self.start = self.next = index + reads


class ShardWriter:
    """Writes to the first of `stores`, and calls no read that any of them has."""

    def __init__(
        self, stores: list[ShardStore], caller: Basecaller, job: Job, hooks: Hooks
    ) -> None:
        self._stores, self._caller, self._job, self._cancel = stores, caller, job, hooks.cancel
        self._store = store = stores[0]
        self._spools = Spools(store.shard, store.state.spools, caller, job)
        self._commit, self._committed_at = Commit(), time.monotonic()
        self._cursor: _Cursor | None = None
        self._seen: SeenIds | None = None
        started_at = datetime.now(UTC).isoformat(timespec="seconds")
        self._attempt = Attempt(store.shard, started_at, __version__, str(caller.hardware))
        self._attempt_key = uuid4().hex[:8]
        # Disk work runs beside the calling, one commit at a time.
        self._disk = ThreadPoolExecutor(1, "catcaller-disk")
        self._writing: Future[None] | None = None
        self.tally = Tally(hooks.on_progress)
        self.skips: dict[str, Skips] = defaultdict(Skips)
        """By source. They are not stored, since every attempt tries again what was skipped."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._disk.shutdown()
        self.forget_ids()

    @property
    def taken(self) -> int:
        """The reads that count towards a limit, once any part has been read."""
        return self._seen.count if self._seen else 0

    def forget_ids(self) -> None:
        """For when reads were withdrawn from the stores, or were taken and then skipped."""
        if self._seen:
            self._seen.close()
        self._seen = None

    def _ids(self) -> SeenIds:
        if self._seen is None:
            self._seen, tally = SeenIds(), self.tally
            tally.bases = 0
            for rows in (rows for store in self._stores for rows in store.reads()):
                if self._seen.add(rows[0].parent):
                    tally.bases += sum(row.bases for row in rows)
            tally.reads = self._seen.count
            attempts = (each for store in self._stores for each in store.state.attempts.values())
            tally.samples = sum(attempt.samples for attempt in attempts)
        return self._seen

    def call(self, parts: list[Part], total_bytes: int, past_limit: bool = False) -> None:
        """All their reads are published before this returns."""
        self.tally.expect(total_bytes, total_size(parts))
        self._committed_at = time.monotonic()
        with ExitStack() as stack:
            if parts:
                items = stack.enter_context(ReaderProcess(self._job.read_ids)).read(parts)
                outcomes = job_outcomes(
                    self._caller, items, self._job, self._ids(), self._cancel, past_limit
                )
                self._consume(stack.enter_context(outcomes))
        self._spools.seal_all()
        self._save(wait=True)
        self._cursor = None
        if parts:
            self.tally.report()

    def finish(self) -> None:
        self._commit.finished = True
        self._save(wait=True)

    def _consume(self, outcomes: Iterable[object]) -> None:
        remaining, sighted, loose = iter(outcomes), None, Skips()
        while True:
            try:
                if (outcome := next(remaining, None)) is None:
                    return
                self.tally.add(outcome)
            except Exception:  # Between two outcomes, all that is pending is sound.
                self._save(wait=True)
                raise
            commit, cursor = self._commit, self._cursor
            match outcome:
                case Opened():
                    self._cursor = _Cursor(self._store.folder, outcome.part, outcome.reads)
                case Sighted():
                    sighted = outcome
                    if outcome.repeated:
                        self._add(outcome, None)
                case Called():
                    assert sighted is not None
                    self._add(sighted, outcome)
                case OverLimit() if cursor:
                    cursor.leave_gap(commit, outcome.index, 1)
                case Skipped() if cursor:
                    self.skips[cursor.key].add(outcome)
                    cursor.leave_gap(commit, outcome.index, outcome.reads)
                case Skipped():
                    loose.add(outcome)
                case Finished() if cursor:
                    cursor.next = cursor.next if cursor.faulty else cursor.stop
                    cursor.note(commit)
                    self._cursor = None
                case Finished():  # It could not be opened, which several gaps need not repeat.
                    self.skips[self._store.folder.key(outcome.part)].entries |= loose.entries
                    loose = Skips()
            if (
                self._spools.pending.size > COMMIT_BYTES
                or time.monotonic() - self._committed_at > COMMIT_SECONDS
            ):
                self._save()

    def _add(self, read: Sighted, called: Called | None) -> None:
        cursor, pending = self._cursor, self._spools.pending
        assert cursor is not None
        cursor.next, cursor.faulty = read.index + 1, False
        pending.add(SIGHTINGS, sighting_line(cursor.key, read))
        if called:
            self._attempt.reads += 1
            self._attempt.samples += read.samples
            for call in called.calls:
                self._attempt.bases += len(call.sequence)
                row = self._spools.add(call)
                pending.add(self._store.ledger, ledger_line(cursor.key, read.checksum, row))

    def _save(self, wait: bool = False) -> None:
        if self._writing:
            self._writing.result()
        if self._cursor:
            self._cursor.note(self._commit)
        commit, pending, now = self._commit, self._spools.take(), time.monotonic()
        self._attempt.seconds = round(self._attempt.seconds + now - self._committed_at, 3)
        self._commit, self._committed_at = Commit(), now
        if commit.sources or pending.spools or commit.finished:
            commit.spools = pending.spools
            if self._attempt.reads:
                commit.attempts[self._attempt_key] = replace(self._attempt)
            self._writing = self._disk.submit(
                self._store.write, commit, pending.data, pending.sealed
            )
            if wait:
                self._writing.result()


def is_finished(folder: RunFolder, shard: int) -> bool:
    return replay(folder.journal(shard))[0].finished


def run_planned_shard(
    folder: RunFolder,
    description: dict[str, Any],
    shard: int,
    caller: Basecaller,
    job: Job,
    hooks: Hooks,
    wait: bool = False,
) -> None:
    with folder.locked(f"shard-{shard}", wait=wait):
        if is_finished(folder, shard):
            return
        store = ShardStore(folder, shard, job.records.kind, caller.writer_threads)
        dealt, sources = shard_parts(folder, description["plan"], shard), store.state.sources
        left = [gap for part in dealt for gap in parts_left(part, sources.get(folder.key(part)))]
        with ShardWriter([store], caller, job, hooks) as writer:
            writer.call(left, total_size(dealt))
            writer.finish()
