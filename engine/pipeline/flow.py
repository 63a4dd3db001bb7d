"""Takes reads through windows, the scheduler, stitching and finishing, and keeps their order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from ...ext.stitch import stitch
from ..backends.scheduler import Decoded, Scheduler
from ..calls import Call
from ..reads import Read, Skipped
from ..signal.rescaling import Scaler
from ..signal.scaling import Scaling
from ..signal.windows import Windows, count_windows, fill_windows

MAX_ITEMS_A_BATCH = 4096
"""Bounds a batch whose items add no windows, such as skipped reads."""
FINISH_SAMPLES = 1_000_000
"""Reads are finished in groups of about this size."""
NO_SIGNAL = np.empty(0, np.int16)

Other = TypeVar("Other")
Finish = Callable[[Call, Read], list[Call] | Skipped]


@dataclass(frozen=True, slots=True)
class Called:
    """All that became of one read: one call, or several if it was split."""

    calls: list[Call]
    samples: int

    @property
    def source(self) -> Read:
        return self.calls[0].source


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """Given after every batch, so that a consumer gets its turn even during a very long read."""


@dataclass(eq=False)
class _Batch:
    scheduler: Scheduler | None
    windows: Windows | None = None
    filled: int = 0
    decoded: Future[Decoded] | None = None
    completes: list[object] = field(default_factory=list)
    """The items whose last window is in this batch or before it."""


@dataclass(slots=True)
class _Job:
    read: Read
    scheduler: Scheduler
    scaling: Scaling
    frames: int
    pieces: list[tuple[_Batch, slice]] = field(default_factory=list)

    def stitched(self) -> Call:
        model = self.scheduler.model
        sequence, qualities, moves = "", b"", np.empty(0, np.uint8)
        if parts := [
            (batch.decoded.result(), rows) for batch, rows in self.pieces if batch.decoded
        ]:
            sequence, qualities, moves = stitch(
                np.concatenate([decoded.bases[rows] for decoded, rows in parts]),
                np.concatenate([decoded.qualities[rows] for decoded, rows in parts]),
                model.overlap // model.stride,
                self.frames,
            )
        scaling = self.scaling
        return Call(
            self.read.read_id,
            sequence,
            qualities,
            moves,
            model.stride,
            scaling.start,
            scaling.shift,
            scaling.scale,
            model.name,
            replace(self.read, signal=NO_SIGNAL, sample=None),
            scaling=model.scaling,
        )


class Pipeline(Generic[Other]):
    """One pass over some input. Items that are not reads come out unchanged, in their place."""

    def __init__(
        self, route: Callable[[Read], Scheduler | Skipped], finish: Finish, pool: Executor
    ) -> None:
        self._route, self._finish, self._pool = route, finish, pool
        self._filling = _Batch(None)
        self._scoring: deque[_Batch] = deque()
        self._finishing: deque[Future[list[Called | Skipped | Other]]] = deque()
        self._depth = 2
        self._scalers: dict[str, Scaler] = {}

    def run(self, items: Iterable[Read | Other]) -> Generator[Called | Skipped | Heartbeat | Other]:
        """If `items` raises, so does this, but only after the outcomes of all earlier items."""
        failures: list[Exception] = []
        try:
            for item in _until_failure(items, failures):
                routed = self._route(item) if isinstance(item, Read) else item
                if isinstance(item, Read) and isinstance(routed, Scheduler):
                    routed = yield from self._add_windows(item, routed)
                self._filling.completes.append(routed)
                # With nothing in flight there is no point in holding a batch back.
                idle = isinstance(routed, _Job) and all(
                    batch.decoded is None or batch.decoded.done() for batch in self._scoring
                )
                if idle or len(self._filling.completes) >= MAX_ITEMS_A_BATCH:
                    yield from self._submit()
            yield from self._submit()
            yield from self._collect(depth=0)
            if failures:
                raise failures.pop()
        finally:
            for future in [*(batch.decoded for batch in self._scoring), *self._finishing]:
                if future:
                    future.cancel()

    def _add_windows(
        self, read: Read, scheduler: Scheduler
    ) -> Generator[Called | Skipped | Heartbeat | Other, None, _Job]:
        model = scheduler.model
        if model.name not in self._scalers:
            self._scalers[model.name] = Scaler(model)
        scaling = self._scalers[model.name].measure(read)
        job = _Job(read, scheduler, scaling, (scaling.end - scaling.start) // model.stride)
        total, done = count_windows(job.frames, model), 0
        self._depth = scheduler.depth
        while done < total:
            if self._filling.filled == scheduler.batch_size or self._filling.scheduler not in (
                None,
                scheduler,
            ):
                yield from self._submit()
            batch = self._filling
            if batch.windows is None:
                batch.scheduler = scheduler
                batch.windows = Windows.empty(scheduler.batch_size, model.window)
            count = min(total - done, scheduler.batch_size - batch.filled)
            rows = slice(batch.filled, batch.filled + count)
            fill_windows(batch.windows[rows], read.signal, scaling, done, model)
            job.pieces.append((batch, rows))
            batch.filled += count
            done += count
        return job

    def _submit(self) -> Iterator[Called | Skipped | Heartbeat | Other]:
        batch, self._filling = self._filling, _Batch(None)
        if batch.scheduler and batch.windows:
            batch.decoded = batch.scheduler.submit(
                lambda filled=batch.windows[: batch.filled]: filled
            )
            batch.windows = None
        self._scoring.append(batch)
        yield from self._collect(self._depth)

    def _collect(self, depth: int) -> Iterator[Called | Skipped | Heartbeat | Other]:
        """Hand on what is ready, waiting until no stage has more than `depth` in flight."""
        while self._scoring:
            batch = self._scoring[0]
            if batch.decoded and (len(self._scoring) > depth or batch.decoded.done()):
                batch.decoded.result()
            elif batch.decoded:
                break
            self._scoring.popleft()
            # Jobs point back at their batches, and a cycle would hold their signal until a GC.
            items, batch.completes = batch.completes, []
            self._finishing.extend(
                self._pool.submit(self._finished, group) for group in _groups(items)
            )
        while self._finishing and (len(self._finishing) > 4 * depth or self._finishing[0].done()):
            yield from self._finishing.popleft().result()
        yield Heartbeat()

    def _finished(self, items: list[_Job | Skipped | Other]) -> list[Called | Skipped | Other]:
        return [self._outcome(item) if isinstance(item, _Job) else item for item in items]

    def _outcome(self, job: _Job) -> Called | Skipped:
        calls = self._finish(job.stitched(), job.read)
        return calls if isinstance(calls, Skipped) else Called(calls, len(job.read.signal))


def _until_failure(items: Iterable[Other], failures: list[Exception]) -> Iterator[Other]:
    try:
        # Not `yield from`, which would close a generator that is the caller's.
        for item in items:  # noqa: UP028
            yield item
    except Exception as error:
        failures.append(error)


def _groups(items: list[object]) -> Iterator[list[Any]]:
    first = samples = 0
    for end, item in enumerate(items, 1):
        samples += len(item.read.signal) if isinstance(item, _Job) else 0
        if samples >= FINISH_SAMPLES or end == len(items):
            yield items[first:end]
            first, samples = end, 0
