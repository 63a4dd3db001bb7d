"""Cuts reads into overlapping windows, and packs those into batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..models.description import Model
from .scaling import scale_signal


@dataclass(frozen=True, slots=True)
class Windows:
    """Raw windows, which a back end scales itself: that halves a GPU's upload."""

    signal: NDArray[np.int16]
    scaling: NDArray[np.float32]
    """[windows, 2]: shift and scale."""
    frames: NDArray[np.int32]
    """How many of each window's frames are signal. The rest is padding."""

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
