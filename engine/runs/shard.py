"""Calls parts of the input into a shard's store, and commits as it goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Self
from uuid import uuid4

from ..basecaller import Basecaller
from ..pipeline.flow import Outcome
from ..pipeline.host import Called
from ..pipeline.tally import Skips, Tally, total_size
from ..readers import Part
from ..readers.batch import Batch
from ..report import run_facts
from ..support.version import __version__
from ..support.workers import wait_turn
from ..writers.encoder import Entries, FolderEncoder
from .coverage import END, Source, Span, between_spans, merged, parts_left
from .folder import RunFolder
from .ids import SeenIds, each_once
from .job import Hooks, Job
from .journal import Attempt, Commit, replay
from .plan import shard_parts
from .spools import Spools
from .store import SIGHTINGS, ShardStore, ledger_line, sighting_lines

COMMIT_SECONDS = 3.0
COMMIT_BYTES = 24 << 20
"""Only a GPU gives that much between commits. With less, it would wait for the disk to sync."""


def _covered(batch: Batch, part: Part) -> Iterator[Span]:
    """A read that is neither given nor skipped was not asked for, and so is covered."""
    gaps = [(index, index + 1) for index in batch.passed_over]
    gaps += [
        (each.index, each.index + each.reads) for each in batch.skipped if each.index is not None
    ]
    stop = (END if part.stop is None else part.stop) if batch.is_last else batch.span.stop
    return between_spans(merged(gaps), batch.span.start, stop)


class ShardWriter:
    """Writes to the first of `stores`, and calls no read that any of them has."""

    def __init__(
        self, stores: list[ShardStore], caller: Basecaller, job: Job, hooks: Hooks
    ) -> None:
        self._stores, self._caller, self._job, self._cancel = stores, caller, job, hooks.cancel
        self._store = store = stores[0]
        self._encoder = job.encoder(FolderEncoder, caller)
        self._spools = Spools(store.shard, store.state.spools, self._encoder)
        self._commit, self._committed_at = Commit(), time.monotonic()
        self._seen: SeenIds | None = None
        started_at = datetime.now(UTC).isoformat(timespec="seconds")
        self._attempt = Attempt(store.shard, started_at, __version__, str(caller.hardware))
        self._attempt_key = uuid4().hex[:8]
        # Disk work runs beside the calling, one commit at a time.
        self._disk = ThreadPoolExecutor(1, "catcaller-disk", wait_turn)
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
            self._seen, tally = SeenIds(), self.tally.counts
            tally.bases = 0
            for rows in (rows for store in self._stores for rows in store.reads()):
                if self._seen.add(rows[0].parent):
                    tally.bases += sum(row.bases for row in rows)
            tally.called_reads = self._seen.count
            attempts = (each for store in self._stores for each in store.state.attempts.values())
            tally.samples = sum(attempt.samples for attempt in attempts)
        return self._seen

    def call(self, parts: list[Part], total_bytes: int, past_limit: bool = False) -> None:
        """All their reads are published before this returns."""
        self.tally.expect(total_bytes, total_size(parts))
        self._committed_at = time.monotonic()
        if parts:
            caller, limit = self._caller, self._job.max_reads
            with caller.readers(self._job.read_ids) as readers:
                batches = each_once(readers.read(parts), caller, self._ids(), limit, past_limit)
                with closing(caller.outcomes(batches, self._encoder, self._cancel)) as outcomes:
                    self._consume(outcomes)
        self._spools.seal_all()
        self._save(wait=True)
        if parts:
            self.tally.report()

    def finish(self) -> None:
        self._commit.finished = True
        self._save(wait=True)

    def _consume(self, outcomes: Iterator[Outcome]) -> None:
        while True:
            try:
                if (outcome := next(outcomes, None)) is None:
                    return
                batch, called = outcome
                self.tally.add(batch, called.counts)
            except Exception:  # Between two batches, all that is pending is sound.
                self._save(wait=True)
                raise
            if batch.part:
                self._add(batch, batch.part, called)
            if (
                self._spools.pending.size > COMMIT_BYTES
                or time.monotonic() - self._committed_at > COMMIT_SECONDS
            ):
                self._save()

    def _add(self, batch: Batch, part: Part, called: Called) -> None:
        folder, reads, pending = self._store.folder, batch.reads, self._spools.pending
        key = folder.key(part)
        known = batch.file_reads if part.stop is None else min(batch.file_reads, part.stop)
        source = Source(folder.relative(part.path), part.stamp.size, part.stamp.modified, known)
        for span in _covered(batch, part):
            self._commit.cover(key, source, *span)
        for skipped in batch.skipped:
            self.skips[key].add(skipped)
        for sighted in (reads.without(called.misfits) if called.misfits else reads, batch.repeats):
            if sighted:
                pending.add(SIGHTINGS, sighting_lines(key, sighted))
        entries: Entries = called.output or Entries()
        for group in islice(entries.groups.values(), 1):  # A batch has one run and one model.
            facts = run_facts(group.run, group.model)
            if (name := " ".join(facts.values())) not in self._store.state.runs:
                self._commit.runs[name] = facts
        checksums, lines, data, stop = reads.checksums, [], entries.data, 0
        for row, group, size, (before, after) in entries.records:
            start, stop = stop, stop + size
            number = self._spools.add(group, entries.groups[group], data[start:stop])
            lines.append(ledger_line(key, checksums[row], b"%s%d%s" % (before, number, after)))
        if lines:
            pending.add(self._store.ledger, b"".join(lines))
        self._attempt.reads += called.counts.called_reads
        self._attempt.samples += called.counts.samples
        self._attempt.bases += called.counts.bases

    def _save(self, wait: bool = False) -> None:
        if self._writing:
            self._writing.result()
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
        store = ShardStore(folder, shard, job.packing(caller))
        dealt, sources = shard_parts(folder, description["plan"], shard), store.state.sources
        left = [gap for part in dealt for gap in parts_left(part, sources.get(folder.key(part)))]
        with ShardWriter([store], caller, job, hooks) as writer:
            writer.call(left, total_size(dealt))
            writer.finish()
