"""Feeds one queue of batches to the slots of all devices, and decodes what they give."""

import atexit
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue
from threading import RLock, Thread
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from ..decode.search import Posterior, Search
from ..errors import Cancelled, DeviceMemoryError
from ..models.description import Model
from ..signal.windows import Windows
from .slot import OpenSlot, Slot

logger = logging.getLogger(__name__)

DECODE_WINDOWS = 64
"""A GPU's batch is decoded in pieces of this many windows, on as many threads as are free."""


@dataclass(frozen=True, slots=True)
class Decoded:
    """[windows, frames]: the base that starts in each frame (1-4, or 0), and its quality."""

    bases: NDArray[np.uint8]
    qualities: NDArray[np.uint8]


_Job = tuple[Callable[[], Windows], Future[Decoded]]


class _ShrinkingSlot:
    """Reopens its slot at half the size whenever memory runs out."""

    def __init__(self, open_slot: OpenSlot, size: int) -> None:
        self._open_slot, self.size = open_slot, size
        self.stack = ExitStack()
        self.reopen()

    def reopen(self) -> None:
        self.stack.close()
        try:
            self.slot: Slot = self.stack.enter_context(self._open_slot(self.size))
        except DeviceMemoryError as error:
            self.shrink(error)

    def shrink(self, error: DeviceMemoryError) -> None:
        self.stack.close()
        while self.size > 1:
            # Its frames would keep the failed attempt's device memory alive.
            error.__traceback__ = error.__cause__ = error.__context__ = None
            self.size //= 2
            logger.info("out of device memory: trying batches of %d windows", self.size)
            try:
                self.slot = self.stack.enter_context(self._open_slot(self.size))
                return
            except DeviceMemoryError as again:
                error = again
        raise error


class Scheduler:
    """Each slot has a thread, which takes the next batch as soon as it is free."""

    def __init__(
        self,
        model: Model,
        slots: Sequence[OpenSlot],
        batch_size: int,
        search: Search,
        pool: Executor,
    ) -> None:
        self.model, self.batch_size = model, batch_size
        self.depth = 2 * len(slots)
        """How many batches a caller should keep in flight, for no slot ever to wait."""
        self._search, self._pool = search, pool
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = RLock()  # The garbage collector may call `stop` at any point.
        self._closed = False
        self._threads: list[Thread] = []
        _running.add(self)
        try:
            # One at a time: a CUDA graph must not be captured while another thread allocates.
            for number, open_slot in enumerate(slots):
                opened: Future[None] = Future()
                name = f"catcaller-slot-{number}"
                self._threads.append(
                    Thread(None, self._serve, name, (open_slot, opened), daemon=True)
                )
                self._threads[-1].start()
                opened.result()
        except BaseException:
            self.close()
            raise

    def submit(self, windows: Callable[[], Windows]) -> Future[Decoded]:
        """The windows are cut on the thread of the slot that takes them."""
        result: Future[Decoded] = Future()
        with self._lock:
            if self._closed:
                raise Cancelled("the basecaller is closed")
            self._jobs.put((windows, result))
        return result

    def stop(self) -> None:
        """Without waiting. Batches that have not begun fail with `Cancelled`."""
        with self._lock:
            self._closed = True
            for _ in self._threads:
                self._jobs.put(None)

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()

    def _serve(self, open_slot: OpenSlot, opened: Future[None]) -> None:
        try:
            slot = _ShrinkingSlot(open_slot, self.batch_size)
        except BaseException as error:
            opened.set_exception(error)
            return
        opened.set_result(None)
        failed = False
        with slot.stack:
            while job := self._jobs.get():
                windows, result = job
                if not result.set_running_or_notify_cancel():
                    continue
                try:
                    if self._closed:
                        raise Cancelled("the basecaller is closed")
                    if failed:  # Its state is unknown, but a fault should cost only one call.
                        slot.reopen()
                        failed = False
                    result.set_result(self._call(slot, windows()))
                except BaseException as error:
                    failed = True
                    result.set_exception(error)

    def _call(self, slot: _ShrinkingSlot, windows: Windows) -> Decoded:
        shape = (len(windows), self.model.frames)
        decoded = Decoded(np.zeros(shape, np.uint8), np.zeros(shape, np.uint8))

        def decode(posterior: Posterior, first: int) -> None:
            rows, frames = slice(first, first + len(posterior)), slice(posterior.shape[1])
            bases, errors = self._search(posterior, windows.frames[rows])
            decoded.bases[rows, frames] = bases
            decoded.qualities[rows, frames] = self.model.calibration.phred(errors) + 0.5

        done = 0
        while done < len(windows):
            try:
                for posterior in slot.slot.run(windows[done : done + slot.size]):
                    if len(posterior) == 1:
                        decode(posterior, done)
                    else:
                        pieces = [
                            self._pool.submit(
                                decode, posterior[row : row + DECODE_WINDOWS], done + row
                            )
                            for row in range(0, len(posterior), DECODE_WINDOWS)
                        ]
                        wait(
                            pieces
                        )  # All of them, even after a failure: they read the slot's buffer.
                        for piece in pieces:
                            piece.result()
                    done += len(posterior)
            except DeviceMemoryError as error:
                slot.shrink(error)
        return decoded


_running: WeakSet[Scheduler] = WeakSet()
os.register_at_fork(after_in_child=_running.clear)


@atexit.register
def _close_all() -> None:
    """A thread that is in native code when the interpreter ends would abort the process."""
    for scheduler in list(_running):
        scheduler.close()
