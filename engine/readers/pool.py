"""Reads files in several processes at once, and gives their batches in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from ..reads import RunInfo, SignalSample, Skipped
from ..support.shared import MemoryFile, SharedSignal
from ..support.workers import WorkerLost, Workers
from .batch import Batch
from .file_reader import BATCH_READS, FileReader, Piece
from .parts import Part, Survey

STALL_SECONDS = 120.0
"""A reader that gives no sign for this long is taken to hang."""
CRASHES_PER_FILE = 3
BATCH_SAMPLES = 200_000
BYTES_A_SAMPLE = 0.6
"""Less than files have, so that most pieces fit in one batch."""

Result = TypeVar("Result")


@dataclass
class _Reading:
    """What is known so far of the file of one part."""

    part: Part
    whole: Piece
    reads: int | None = None
    samples: dict[RunInfo, SignalSample] | None = None
    crashes: int = 0
    given_up: bool = False
    bytes_given: float = 0

    def stop_of(self, piece: Piece) -> int:
        return min(self.reads or 0, self.reads or 0 if piece.stop is None else piece.stop)

    def give_up(self, start: int, reason: str) -> Batch:
        """Accounts for the rest of the part."""
        self.given_up = True
        left = max(self.stop_of(self.whole) - start, 0)
        index = None if self.reads is None else start
        return Batch(skipped=[Skipped(self.part.path, reason, index=index, reads=left)])


class Readers:
    """Each read of a part is given, reported as skipped, or not `wanted`."""

    def __init__(
        self,
        wanted: frozenset[str] | None = None,
        processes: int = 1,
        batch_samples: int = BATCH_SAMPLES,
    ) -> None:
        self._workers = Workers(FileReader(wanted, batch_samples), processes)
        self._piece_bytes = BYTES_A_SAMPLE * batch_samples
        self._spares: deque[MemoryFile] = deque()
        self._largest_spare = 2 * batch_samples
        self._tickets, self.check_owner = count(), self._workers.check_owner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._workers.close()
        self._spares.clear()

    def _ask(self, method: Callable[..., Result], *arguments: object) -> Future[Result]:
        return self._workers.submit(method, *arguments, patience=STALL_SECONDS)

    def _order(self, piece: Piece) -> Callable[[], Batch]:
        """Starts on a batch, and gives what waits for it. Its signal goes where an earlier
        batch's was, since fresh memory costs the system half as much as reading does."""
        spare = self._spares.pop() if self._spares else None
        return partial(self._collect, self._ask(FileReader.batch, piece, spare), spare)

    def _collect(self, coming: Future[Batch], spare: MemoryFile | None) -> Batch:
        shared = (batch := coming.result()).reads.shared
        if isinstance(shared, SharedSignal) and shared.samples <= self._largest_spare:
            shared.file = spare or shared.file  # The same file, but already mapped.
            shared.when_unused(self._spares.append)
        return batch

    def survey(self, path: Path) -> Survey:
        """What a file holds, from its metadata. Damage is left for its reading to report."""
        try:
            return self._ask(FileReader.survey, path).result()
        except WorkerLost:
            return Survey(0, [])

    def read(self, parts: Iterable[Part | Skipped]) -> Generator[Batch]:
        ahead: deque[Iterator[Batch]] = deque()
        for part in parts:
            for batches in (
                [iter([Batch(skipped=[part])])] if isinstance(part, Skipped) else self._start(part)
            ):
                ahead.append(batches)
                if len(ahead) > 2 * self._workers.count:
                    yield from ahead.popleft()
        while ahead:
            yield from ahead.popleft()

    def _start(self, part: Part) -> Iterator[Iterator[Batch]]:
        """Cuts a large part into pieces, and starts on each when it is asked for."""
        whole = Piece(part.path, next(self._tickets), part.start, part.stop)
        reading, cuts = _Reading(part, whole), range(0)
        if part.size > self._piece_bytes:
            with suppress(WorkerLost):  # Its first batch meets the same fault, and reports it.
                if isinstance(reads := self._ask(FileReader.count, whole).result(), int):
                    reading.reads = reads
            stop = reading.stop_of(whole)
            step = int((stop - part.start) * self._piece_bytes / part.size)
            step = min(max(step, 1), BATCH_READS)
            cuts = range(part.start + step, stop, step)
        for start, stop in zip((part.start, *cuts), (*cuts, part.stop), strict=True):
            if not reading.given_up:
                piece = replace(whole, start=start, stop=stop)
                yield self._batches(reading, piece, self._order(piece))

    def _batches(
        self, reading: _Reading, piece: Piece, coming: Callable[[], Batch]
    ) -> Iterator[Batch]:
        while not reading.given_up:
            self.check_owner()
            try:
                batch = self._checked(reading, piece, coming())
            except WorkerLost:
                yield from (self._placed(reading, each) for each in self._singly(reading, piece))
                return
            piece = replace(piece, start=batch.span.stop)
            if goes_on := piece.start < reading.stop_of(piece) and not reading.given_up:
                coming = self._order(piece)
            yield self._placed(reading, batch)
            if not goes_on:
                return

    def _checked(self, reading: _Reading, piece: Piece, batch: Batch) -> Batch:
        """Each process opens the file for itself, and all must find it the same."""
        if batch.file_reads < 0:
            return reading.give_up(piece.start, batch.skipped[0].reason)
        if reading.reads not in (None, batch.file_reads):
            return reading.give_up(piece.start, "changed while it was being read")
        reading.reads = batch.file_reads
        batch.is_last &= piece.stop == reading.part.stop
        return batch

    def _singly(self, reading: _Reading, piece: Piece) -> Iterator[Batch]:
        """After a crash, to find the read that causes it."""
        try:
            reads = self._ask(FileReader.count, piece).result()
        except WorkerLost as lost:
            reads = Skipped(piece.path, f"is damaged: its reader {lost}")
        if isinstance(reads, Skipped):
            yield reading.give_up(piece.start, reads.reason)
            return
        reading.reads = reads if reading.reads is None else reading.reads
        stop = max(reading.stop_of(piece), piece.start)
        for index in range(piece.start, stop + 1):
            # The last has no read, and looks for damage at the file's end.
            one = replace(piece, start=index, stop=index + 1 if index < stop else piece.stop)
            try:
                yield self._checked(reading, one, self._ask(FileReader.batch, one).result())
            except WorkerLost as lost:
                reading.crashes += 1
                if index == stop or reading.crashes == CRASHES_PER_FILE:
                    yield reading.give_up(index, f"is damaged: its reader {lost}")
                else:
                    reason = f"read number {index + 1} is damaged: its reader {lost}"
                    yield Batch(skipped=[Skipped(piece.path, reason, index=index, reads=1)])
            if reading.given_up:
                return

    def _placed(self, reading: _Reading, batch: Batch) -> Batch:
        part, run = reading.part, batch.reads.run
        batch.part, batch.file_reads = part, reading.reads or 0
        left = part.size - reading.bytes_given
        share = part.size * len(batch.span) / max(reading.stop_of(reading.whole) - part.start, 1)
        batch.size = left if batch.is_last or reading.given_up else min(share, left)
        reading.bytes_given += batch.size
        # A file's only read is its own sample.
        if batch.reads and batch.file_reads > 1 and not (run and run.chemistry.is_certain):
            if reading.samples is None:
                reading.samples = {}
                with suppress(WorkerLost):  # Each read must then speak for itself.
                    reading.samples = self._ask(FileReader.samples, reading.whole).result()
            batch.sample = run and reading.samples.get(run)
        return batch
