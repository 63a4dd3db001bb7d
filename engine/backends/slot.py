"""The one interface between the scheduler and a back end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

from ..decode.search import Posterior
from ..errors import DeviceMemoryError
from ..signal.windows import Windows

logger = logging.getLogger(__name__)


class Slot(Protocol):
    """A CPU core, or a CUDA stream with its buffers. One thread opens, uses and closes it."""

    def run(self, windows: Windows) -> Iterator[Posterior]:
        """The windows' posteriors in order, in pieces that the slot never writes to again.

        Raises `DeviceMemoryError`, before any piece, if there are too many windows.
        """
        ...


OpenSlot = Callable[[int], AbstractContextManager[Slot]]
"""Takes the most windows that a batch will hold, and may raise `DeviceMemoryError`."""


class ShrinkingSlot:
    """Takes any number of windows, and reopens at half the size whenever memory runs out."""

    def __init__(self, open_slot: OpenSlot, size: int) -> None:
        self._open_slot, self._size = open_slot, size
        self._held = ExitStack()
        self._slot: Slot | None = None

    def open(self) -> Slot:
        while self._slot is None:
            try:
                self._slot = self._held.enter_context(self._open_slot(self._size))
            except DeviceMemoryError:
                if not self._shrink():
                    raise
        return self._slot

    def close(self) -> None:
        """The next run opens it again."""
        self._slot = None
        self._held.close()

    def run(self, windows: Windows) -> Iterator[Posterior]:
        done = 0
        while done < len(windows):
            slot = self.open()
            try:
                for posterior in slot.run(windows[done : done + self._size]):
                    done += len(posterior)
                    yield posterior
            except DeviceMemoryError:
                if not self._shrink():
                    raise

    def _shrink(self) -> bool:
        self.close()
        if self._size == 1:
            return False
        self._size //= 2
        logger.info("out of device memory: trying batches of %d windows", self._size)
        return True
