"""Takes batches through scaling, the network and finishing, and keeps their order.

This thread only hands work on. Nothing here is done for each read, or for each sample.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ..backends.scheduler import Scheduler
from ..decode.decoder import Decoded
from ..readers.batch import Batch, Reads
from ..signal.cutting import Cuts
from ..signal.rescaling import LONGEST_READ
from ..signal.windows import Windows
from .host import Called, Host, Prepared

MOST_HELD_BATCHES, MOST_HELD_SAMPLES = 4096, 10_000_000
"""Bound what waits for a load to fill, if it adds few windows: skipped or flat reads, say."""

Submit = Callable[..., Future[Any]]
"""Runs a method of `Host` somewhere."""
Route = Callable[[Batch], tuple[int, Scheduler] | None]
"""Gives the number of a batch's model and its scheduler, or moves its reads to `skipped`."""
Outcome = tuple[Batch, Called]


@dataclass(eq=False)
class _Load:
    """Windows that go through the network together, from any number of batches."""

    scheduler: Scheduler | None = None
    sources: list[tuple[Reads, Cuts, int, slice]] = field(default_factory=list)
    windows: int = 0
    decoded: Future[Decoded] | None = None
    completes: list["_Job"] = field(default_factory=list)
    """The batches whose last window is in this load or before it."""
    held_samples: int = 0

    def cut(self) -> Windows:
        assert self.scheduler is not None
        windows, sources = Windows.empty(self.windows, self.scheduler.model.window), self.sources
        self.sources = []
        for reads, cuts, first, rows in sources:
            cuts.fill(windows[rows], reads.signal, first)
        return windows

    @property
    def is_done(self) -> bool:
        return self.decoded is None or self.decoded.done()


@dataclass(eq=False)
class _Job:
    batch: Batch
    number: int = 0
    scheduler: Scheduler | None = None
    prepared: Future[Prepared] | None = None
    pieces: list[tuple[_Load, slice]] = field(default_factory=list)
    called: Future[Called] | None = None


class Pipeline:
    """One pass over some input. Each of the host's two steps has up to `depth` batches in hand."""

    def __init__(
        self,
        route: Route,
        submit: Submit,
        depth: int,
        vet: bool = False,
        on_thread: Submit | None = None,
    ) -> None:
        self._on_thread = on_thread or submit
        self._route, self._submit, self._host_depth, self._vet = route, submit, depth, vet
        self._preparing: deque[_Job] = deque()
        self._filling = _Load()
        self._scoring: deque[_Load] = deque()
        self._finishing: deque[_Job] = deque()
        self._device_depth = 2

    def run(self, batches: Iterable[Batch]) -> Generator[Outcome]:
        """An empty outcome follows every load, so that a consumer gets its turn even during a very
        long read. If `batches` raises, so does this, but only after all earlier outcomes."""
        failures: list[Exception] = []
        try:
            for batch in _until_failure(batches, failures):
                self._preparing.append(job := _Job(batch))
                if batch.reads and (routed := self._route(batch)):
                    job.number, job.scheduler = routed
                    job.prepared = self._prepare(batch.reads, job.number)
                yield from self._load(self._host_depth)
                yield from self._collect(self._device_depth, self._host_depth)
            yield from self._load(0)
            yield from self._send()
            yield from self._collect(0, 0)
            if failures:
                raise failures.pop()
        finally:
            waiting = [job.prepared for job in self._preparing] + [
                job.called for job in self._finishing
            ]
            for future in [*waiting, *(load.decoded for load in self._scoring)]:
                if future:
                    future.cancel()

    def _prepare(self, reads: Reads, number: int) -> Future[Prepared]:
        # Long reads scale so quickly, and without the GIL, that a worker process would spend a
        # third as long again on mapping their signal, which this process must map anyway.
        is_long = reads.lengths.mean() > LONGEST_READ
        return (self._on_thread if is_long else self._submit)(Host.prepare, reads, number)

    def _load(self, depth: int) -> Iterator[Outcome]:
        """Puts the windows of prepared batches into loads."""
        while self._preparing:
            job = self._preparing[0]
            # A lone read is soon scaled, and the next may be long in coming.
            can_wait = self._is_busy or len(job.batch.reads) > 1
            can_wait &= len(self._preparing) <= depth
            if job.prepared and not job.prepared.done() and can_wait:
                return
            if job.prepared and job.scheduler:
                yield from self._add_windows(job, job.prepared.result()[0], job.scheduler)
                # The last to let go of the signal pays for freeing it: a slot, not this thread.
                job.batch.reads = job.batch.reads.without_signal()
            load = self._filling
            load.completes.append(self._preparing.popleft())
            load.held_samples += int(job.batch.reads.lengths.sum())
            if (
                len(load.completes) >= MOST_HELD_BATCHES
                or load.held_samples >= MOST_HELD_SAMPLES
                # With nothing in flight there is no point in holding a load back.
                or not (self._preparing or self._is_busy)
            ):
                yield from self._send()

    @property
    def _is_busy(self) -> bool:
        return not all(load.is_done for load in self._scoring)

    def _add_windows(self, job: _Job, cuts: Cuts, scheduler: Scheduler) -> Iterator[Outcome]:
        self._device_depth, done = scheduler.depth, 0
        if self._filling.scheduler not in (None, scheduler):
            yield from self._send()
        while done < len(cuts):
            if self._filling.windows == scheduler.batch_size:
                yield from self._send()
            load = self._filling
            count = min(len(cuts) - done, scheduler.batch_size - load.windows)
            rows = slice(load.windows, load.windows + count)
            load.sources.append((job.batch.reads, cuts, done, rows))
            job.pieces.append((load, rows))
            load.scheduler, load.windows, done = scheduler, rows.stop, done + count

    def _send(self) -> Iterator[Outcome]:
        load, self._filling = self._filling, _Load()
        if load.scheduler:
            load.decoded = load.scheduler.submit(load.cut)
        self._scoring.append(load)
        yield from self._collect(self._device_depth, self._host_depth)
        yield Batch(), Called()

    def _collect(self, device_depth: int, host_depth: int) -> Iterator[Outcome]:
        """Hands on what is ready, and waits until no stage has more than its depth in flight."""
        while self._scoring and (len(self._scoring) > device_depth or self._scoring[0].is_done):
            if decoded := self._scoring[0].decoded:
                decoded.result()
            load = self._scoring.popleft()
            # Jobs point back at their loads, and a cycle would hold their signal until a GC.
            jobs, load.completes = load.completes, []
            self._finishing.extend(map(self._finish, jobs))
        while self._finishing:
            job = self._finishing[0]
            if job.called and len(self._finishing) <= host_depth and not job.called.done():
                return
            called = job.called.result() if job.called else Called()
            self._finishing.popleft()
            job.batch.skipped[:0] = called.misfits.values()
            yield job.batch, called

    def _finish(self, job: _Job) -> _Job:
        if job.prepared:
            (cuts, openings), batch = job.prepared.result(), job.batch
            parts = [(load.decoded.result(), rows) for load, rows in job.pieces if load.decoded]
            decoded = (
                [each.bases[rows] for each, rows in parts],
                [each.qualities[rows] for each, rows in parts],
            )
            vet = self._vet and not batch.sample
            job.called = self._submit(
                Host.finish,
                batch.reads,
                job.number,
                cuts.scalings,
                cuts.ends,
                openings,
                decoded,
                vet,
            )
        return job


def _until_failure(batches: Iterable[Batch], failures: list[Exception]) -> Iterator[Batch]:
    try:
        # Not `yield from`, which would close a generator that is the caller's.
        for batch in batches:  # noqa: UP028
            yield batch
    except Exception as error:
        failures.append(error)
