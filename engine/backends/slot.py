"""The one interface between the scheduler and a back end."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..decode.search import Posterior
from ..models.description import Model
from ..signal.windows import Windows


class Slot(Protocol):
    """A CPU core, or a CUDA stream with its buffers. One thread opens, uses and closes it."""

    def run(self, windows: Windows) -> Iterator[Posterior]:
        """The windows' posteriors in order, in pieces that are valid until the next is asked for.

        Raises `DeviceMemoryError`, before any piece, if there are too many windows.
        """
        ...


OpenSlot = Callable[[int], AbstractContextManager[Slot]]
"""Takes the most windows that a batch will hold, and may raise `DeviceMemoryError`."""


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    free_bytes: int


class GpuBackend(Protocol):
    """Making one raises `DeviceError` or `ImportError` if it cannot run."""

    def describe(self, index: int) -> Gpu: ...

    def opener(self, model: Model, gpu: Gpu, precision: str) -> OpenSlot:
        """Its slots share what can be shared on that GPU, and are opened one at a time."""
        ...
