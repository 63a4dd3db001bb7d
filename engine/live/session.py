"""Takes chunks by channel, and gives each answer as soon as it is ready.

It has no thread of its own. While reads wait, it has one turn in the scheduler's queue, and which
reads that turn calls is settled only when a slot takes it. So a lone chunk waits for no others, and
under load the batches fill by themselves.
"""

import logging
import math
import os
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from threading import TIMEOUT_MAX, Condition
from time import monotonic
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..backends.scheduler import Scheduler
from ..decode.decoder import Decoded
from ..errors import Cancelled, InputError, UsageError
from ..reads import raw_signal
from ..signal.windows import Windows
from ..support.arguments import check_type, wrong_type
from .answers import Answer, LiveCounts
from .growing import Piece
from .work import LiveRead, Work

logger = logging.getLogger(__name__)

MAX_DELAY = 1.0
LAST_CHANNEL = 2**16 - 1
MOST_WAITING = 40_000
"""Samples of one read. It bounds memory where signal is pushed faster than it was sequenced."""
WARNING_SECONDS = 10


@dataclass(eq=False, slots=True)
class _Channel:
    """A channel, for as long as it has one read."""

    number: int
    read_id: str
    read: LiveRead | None
    """None once it has ended or been dropped."""
    chunks: list[NDArray[np.int16]] = field(default_factory=list)
    pushes: int = 0
    samples: int = 0
    pushed: float = 0.0
    """Those three are of the chunks that wait: how many, their length, and when the first came."""
    is_busy: bool = False
    is_dropped: bool = False


@dataclass(eq=False, slots=True)
class _Task:
    channel: _Channel
    read: LiveRead
    chunks: list[NDArray[np.int16]]
    pushes: int
    pushed: float
    pieces: list[Piece] = field(default_factory=list)


class Live:
    """From `Basecaller.live`. Any number of threads may use it at once."""

    def __init__(self, owner: object, work: Work, scheduler: Scheduler, max_delay: float) -> None:
        check_type("max_delay", max_delay, float, int)
        if not max_delay > 0:
            raise UsageError("max_delay must be above 0")
        self._owner = owner  # Its threads end when it is collected.
        self._work, self._scheduler, self._max_delay = work, scheduler, max_delay
        self.model = work.model.name
        self._changed = Condition()
        self._channels: dict[int, _Channel] = {}
        self._waiting: OrderedDict[int, _Channel] = OrderedDict()
        self._answers: dict[int, Answer] = {}
        self._counts = LiveCounts()
        self._has_turn = self._closed = False
        self._busy = 0
        self._error: BaseException | None = None
        self._warned = -math.inf
        self._made_in = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Forgets all reads. Any further use, and any wait, raises `Cancelled`."""
        if os.getpid() == self._made_in:
            with self._changed:
                self._closed = True
                for channel in self._channels.values():
                    self._end(channel)
                self._channels.clear()
                self._changed.notify_all()

    @property
    def counts(self) -> LiveCounts:
        return replace(self._counts)

    def push(
        self,
        channel: int,
        read_id: str,
        signal: NDArray[np.integer[Any]],
        calibration: tuple[float, float] | None = None,
    ) -> None:
        """The next raw samples of a channel's read, which are copied. It never waits. A new id
        ends the channel's earlier read."""
        number = _checked(channel, read_id)
        check_type("signal", signal, np.ndarray)
        if len(chunk := raw_signal(signal)) > MOST_WAITING:
            raise InputError(f"a chunk has at most {MOST_WAITING:,} samples: `call` takes any read")
        chunk, calibration = chunk.copy(), _checked_calibration(calibration)
        with self._open():
            self._check()
            state, counts = self._channels.get(number), self._counts
            if state is None or state.read_id != read_id:
                if state:
                    self._end(state)
                state = _Channel(number, read_id, self._work.begin(calibration))
                self._channels[number] = state
                counts.reads += 1
            counts.chunks += 1
            counts.samples += len(chunk)
            if state.read is None:
                self._count_unanswered(state, 1)
                return
            if not state.pushes:
                state.pushed = monotonic()
            state.pushes += 1
            state.samples += len(chunk)
            if len(chunk):
                state.chunks.append(chunk)
            if state.samples > MOST_WAITING:
                self._drop_late(state)
            elif not state.is_busy:
                self._waiting[number] = state
                self._ask_for_turn()

    def end(self, channel: int, read_id: str) -> None:
        """Spends no more on a read that is decided: its chunks, even later ones, get no answer."""
        number = _checked(channel, read_id)
        with self._open():
            self._check()
            if (state := self._channels.get(number)) and state.read_id == read_id:
                self._end(state)
            if (answer := self._answers.get(number)) and answer.read_id == read_id:
                del self._answers[number]

    def answers(self, timeout: float | None = None) -> list[Answer]:
        """Those that are ready, once there is one, or none after `timeout` seconds. Only the
        latest of each channel is kept."""
        check_type("timeout", timeout, float, int, type(None))
        with self._open():
            self._changed.wait_for(self._has_news, timeout and min(TIMEOUT_MAX, timeout))
            return self._hand_over()

    def drain(self) -> Iterator[Answer]:
        """Each answer as it is ready, until no chunk is left to call."""
        while True:
            with self._open():
                self._changed.wait_for(
                    lambda: self._has_news() or not (self._waiting or self._busy)
                )
                answers = self._hand_over()
            if not answers:
                return
            yield from answers

    def _open(self) -> Condition:
        """A fork may have left the lock held, so this comes before it is taken."""
        if os.getpid() != self._made_in:
            raise UsageError("live calling cannot go on after a fork: call `live` in the child")
        return self._changed

    def _check(self) -> None:
        if self._closed:
            raise Cancelled("the live caller is closed")
        if misfit := self._work.misfit:
            raise misfit.with_traceback(None)

    def _has_news(self) -> bool:
        return bool(self._answers or self._error or self._closed or self._work.misfit)

    def _hand_over(self) -> list[Answer]:
        self._check()
        if error := self._error:
            self._error = None
            raise error
        answers, self._answers = self._answers, {}
        return list(answers.values())

    def _count_unanswered(self, channel: _Channel, chunks: int) -> None:
        if channel.is_dropped:
            self._counts.dropped_chunks += chunks
        else:
            self._counts.outdated_chunks += chunks

    def _end(self, channel: _Channel) -> None:
        self._count_unanswered(channel, channel.pushes)
        channel.read, channel.chunks, channel.pushes, channel.samples = None, [], 0, 0
        if self._waiting.pop(channel.number, None):
            self._changed.notify_all()

    def _drop(self, channel: _Channel, pushed: float) -> None:
        """The whole read goes. That frees time for the others, and no call has a gap in it."""
        channel.is_dropped = True
        self._counts.dropped_reads += 1
        self._end(channel)
        self._give(Answer(channel.number, channel.read_id, monotonic() - pushed, dropped=True))

    def _drop_late(self, channel: _Channel) -> None:
        self._drop(channel, channel.pushed)
        if (now := monotonic()) - self._warned > WARNING_SECONDS:
            self._warned, counts = now, self._counts
            message = "signal comes faster than it can be called: dropped %d of %d reads so far"
            logger.warning(message, counts.dropped_reads, counts.reads)

    def _give(self, answer: Answer) -> None:
        self._answers[answer.channel] = answer
        self._changed.notify_all()

    def _ask_for_turn(self) -> None:
        if self._waiting and not self._has_turn:
            tasks: list[_Task] = []
            turn = self._scheduler.submit(partial(self._cut, tasks))
            self._has_turn = True
            turn.add_done_callback(partial(self._finish, tasks))

    def _cut(self, tasks: list[_Task]) -> Windows:
        """On a slot's thread: takes its share of the reads that have waited longest."""
        with self._changed:
            self._has_turn, stale = False, monotonic() - self._max_delay
            slots = self._scheduler.depth / 2
            share = min(self._scheduler.batch_size, len(self._waiting) / slots)
            while self._waiting and len(tasks) < share:
                _, channel = self._waiting.popitem(last=False)
                if channel.pushed < stale:
                    self._drop_late(channel)
                elif read := channel.read:
                    tasks.append(
                        _Task(channel, read, channel.chunks, channel.pushes, channel.pushed)
                    )
                    channel.chunks, channel.pushes, channel.samples = [], 0, 0
                    channel.is_busy = True
            self._busy += len(tasks)
            self._ask_for_turn()
        for task in tasks:
            task.pieces = task.read.call.extend(task.chunks)
        return self._work.windows([piece for task in tasks for piece in task.pieces])

    def _finish(self, tasks: list[_Task], turn: Future[Decoded]) -> None:
        answers: list[Answer | None] = [None] * len(tasks)
        failure, row = None, 0
        try:
            decoded = turn.result()
            for at, task in enumerate(tasks):
                for piece in task.pieces:
                    self._work.add(task.read, piece, decoded, row)
                    row += 1
                place = task.channel.number, task.channel.read_id
                answers[at] = self._work.answer(task.read, *place, task.pushed)
        except BaseException as error:  # A future would only log it.
            failure = error
        with self._changed:
            self._error = self._error or failure
            self._busy -= len(tasks)
            for task, answer in zip(tasks, answers, strict=True):
                self._settle(task, answer)
            tasks.clear()  # Their windows hold signal that the reads have let go of.
            self._changed.notify_all()
            try:
                self._ask_for_turn()
            except Cancelled:  # The interpreter is ending.
                self.close()

    def _settle(self, task: _Task, answer: Answer | None) -> None:
        channel = task.channel
        channel.is_busy = False
        self._counts.network_samples += sum(len(piece.signal) for piece in task.pieces)
        if channel.read and answer:
            self._counts.answered_chunks += task.pushes
            self._give(answer)
            if channel.pushes:
                self._waiting[channel.number] = channel
            return
        if channel.read:
            self._drop(channel, task.pushed)
        self._count_unanswered(channel, task.pushes)


def _checked(channel: Any, read_id: str) -> int:
    check_type("channel", channel, int, np.integer)
    check_type("read_id", read_id, str)
    if not 0 <= channel <= LAST_CHANNEL:
        raise UsageError(f"channel must be from 0 to {LAST_CHANNEL:,}")
    return int(channel)


def _checked_calibration(calibration: Any) -> tuple[float, float] | None:
    if calibration is None:
        return None
    try:
        offset, scale = map(float, calibration)
    except (TypeError, ValueError):
        raise wrong_type("calibration", calibration, "an offset and a scale") from None
    return offset, scale
