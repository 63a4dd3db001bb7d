"""Signal in memory that several processes can see."""

import mmap
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

SHARED_SAMPLES = 100_000
"""Less signal is quicker to copy."""


class MemoryFile:
    """It has no name, and goes when its last user does."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._mapping: mmap.mmap | bytes = b""
        weakref.finalize(self, os.close, descriptor)

    def write(self, signals: Sequence[NDArray[np.int16]]) -> None:
        with open(self.descriptor, "wb", 1 << 16, closefd=False) as file:
            file.seek(0)
            file.writelines(signals)  # pyright: ignore

    def view(self, samples: int) -> NDArray[np.int16]:
        if len(self._mapping) < 2 * samples:
            self._mapping = mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ)
        return np.frombuffer(self._mapping, np.int16, samples)


@dataclass(eq=False)
class SharedSignal:
    """Read-only samples at the start of a file in memory."""

    file: MemoryFile
    samples: int

    @classmethod
    def of(
        cls, signals: Sequence[NDArray[np.int16]], spare: MemoryFile | None = None
    ) -> Self | NDArray[np.int16]:
        """The signals end to end, over what was in `spare` if there is one. They come as a plain
        array if they are short, or cannot be shared."""
        if (samples := sum(map(len, signals))) >= SHARED_SAMPLES:
            with suppress(OSError, AttributeError):  # Only Linux has it, and may limit its size.
                file = spare or MemoryFile(os.memfd_create("catcaller-signal"))
                file.write(signals)
                return cls(file, samples)
        return np.concatenate([np.empty(0, np.int16), *signals])

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedSignal, (self.file, self.samples)

    @cached_property
    def array(self) -> NDArray[np.int16]:
        return self.file.view(self.samples)

    def when_unused(self, take: Callable[[MemoryFile], object]) -> None:
        """Hands the file on once this process has neither the signal nor any view of it."""
        weakref.finalize(self.array, take, self.file)
