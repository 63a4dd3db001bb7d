"""Feeds one queue of batches to the slots of all devices."""

import atexit
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from threading import RLock, Thread
from weakref import WeakSet

from ..decode.decoder import Decoded, Decoder
from ..errors import Cancelled, DeviceError
from ..models.description import Model
from ..signal.windows import Windows
from .slot import OpenSlot, ShrinkingSlot

logger = logging.getLogger(__name__)

_Job = tuple[Callable[[], Windows], Future[Decoded]]


class Scheduler:
    """Each slot has a thread, which takes the next batch as soon as it is free. A slot whose
    device fails leaves its work to the others, and only the last one's failure is an error."""

    def __init__(
        self, model: Model, slots: Sequence[OpenSlot], batch_size: int, decoder: Decoder
    ) -> None:
        self.model, self.batch_size = model, batch_size
        self.depth = 2 * len(slots)
        """How many batches a caller should keep in flight, for no slot ever to wait."""
        self._decoder = decoder
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = RLock()  # The garbage collector may call `stop` at any point.
        self._closed = False
        self._threads: list[Thread] = []
        self._working = len(slots)
        self._reported: set[str] = set()
        _running.add(self)
        try:
            # One at a time, so that the first get the memory that they ask for.
            for number, open_slot in enumerate(slots):
                opened: Future[None] = Future()
                slot, name = ShrinkingSlot(open_slot, batch_size), f"catcaller-slot-{number}"
                self._threads.append(Thread(None, self._serve, name, (slot, opened), daemon=True))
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

    def _serve(self, slot: ShrinkingSlot, opened: Future[None]) -> None:
        with closing(slot):
            try:
                slot.open()
            except BaseException as error:
                if self._retires(error):
                    opened.set_result(None)
                else:
                    opened.set_exception(error)
                return
            opened.set_result(None)
            while job := self._jobs.get():
                if not self._work(slot, *job):
                    return
                del job  # Or an idle slot would keep its last caller from being collected.

    def _work(
        self, slot: ShrinkingSlot, cut: Callable[[], Windows], result: Future[Decoded]
    ) -> bool:
        """Whether the slot goes on."""
        if not (result.running() or result.set_running_or_notify_cancel()):
            return True
        try:
            if self._closed:
                raise Cancelled("the basecaller is closed")
            windows = cut()
            cut = lambda: windows  # noqa: E731  (Another slot may need the same.)
            self._decoder.decode(slot.run(windows), windows.frames, result)
        except BaseException as error:
            with self._lock:
                if not self._closed and self._retires(error):
                    self._jobs.put((cut, result))
                    return False
            result.set_exception(error)
            slot.close()  # Its state is unknown, but a fault should cost only one call.
        return True

    def _retires(self, error: BaseException) -> bool:
        with self._lock:
            if not isinstance(error, DeviceError) or self._working == 1:
                return False
            self._working -= 1
            if str(error) not in self._reported:
                self._reported.add(str(error))
                logger.warning("a stream has stopped, and the others take its work: %s", error)
            return True


_running: WeakSet[Scheduler] = WeakSet()
os.register_at_fork(after_in_child=_running.clear)


@atexit.register
def _close_all() -> None:
    """A thread that is in native code when the interpreter ends would abort the process."""
    for scheduler in list(_running):
        scheduler.close()
