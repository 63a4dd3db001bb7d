"""Cuts reads into overlapping windows, and packs those into batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..models.description import Model
from .scaling import Scaling, scale_signal


@dataclass(frozen=True, slots=True)
class Windows:
    """Raw windows, which a back end scales itself: that halves a GPU's upload."""

    signal: NDArray[np.int16]
    scaling: NDArray[np.float32]
    """[windows, 2]: shift and scale."""
    frames: NDArray[np.int32]
    """How many of each window's frames are signal. The rest is padded with the median."""

    @classmethod
    def empty(cls, count: int, samples: int) -> "Windows":
        return cls(
            np.empty((count, samples), np.int16),
            np.empty((count, 2), np.float32),
            np.empty(count, np.int32),
        )

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, rows: slice) -> "Windows":
        return Windows(self.signal[rows], self.scaling[rows], self.frames[rows])

    def scaled(self) -> NDArray[np.float32]:
        return scale_signal(self.signal, self.scaling[:, :1], self.scaling[:, 1:])

    def unpadded(self, model: Model) -> Iterator[NDArray[np.float32]]:
        """Each window scaled, and as short as the network can take it."""
        step = model.length_step
        for signal, scaling, frames in zip(
            self.signal, self.scaling, self.frames.tolist(), strict=True
        ):
            samples = -(-frames * model.stride // step) * step
            yield scale_signal(signal[:samples], scaling[0], scaling[1], model.signal.limit)


def count_windows(frames: int, model: Model) -> int:
    overlap = model.overlap // model.stride
    return -(-max(frames - overlap, 1) // (model.frames - overlap)) if frames else 0


def fill_windows(
    target: Windows, signal: NDArray[np.int16], scaling: Scaling, first: int, model: Model
) -> None:
    """Write a read's windows into all rows of `target`, beginning with window number `first`."""
    hop = model.window - model.overlap
    rest = signal[scaling.start + first * hop : scaling.end]
    whole = min(max((len(rest) - model.overlap) // hop, 0), len(target))
    if whole:
        target.signal[:whole] = np.ndarray((whole, model.window), np.int16, rest, 0, (2 * hop, 2))
    target.scaling[:] = scaling.shift, scaling.scale
    target.frames[:] = model.frames
    if whole < len(target):
        tail = rest[whole * hop :]
        target.signal[whole, : len(tail)] = tail
        target.signal[whole, len(tail) :] = round(scaling.shift)
        target.frames[whole] = len(tail) // model.stride
