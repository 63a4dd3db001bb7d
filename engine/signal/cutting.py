"""Plans the windows of a batch of scaled reads, and cuts them when a slot is ready for them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...ext.windows import copy_windows
from ..models.description import Model
from .scaling import Scaling
from .windows import Windows


@dataclass(frozen=True, slots=True)
class Cuts:
    scalings: NDArray[np.float64]
    """For each read: the fields of its `Scaling`."""
    ends: NDArray[np.int64]
    """For each read: how many windows it and those before it have."""
    table: NDArray[np.int64]
    """For each window: its start in the batch's signal, its length, and its padding."""
    scaling: NDArray[np.float32]
    frames: NDArray[np.int32]
    mirrored: bool

    @classmethod
    def of(
        cls,
        scalings: Sequence[Scaling] | NDArray[np.float64],
        offsets: NDArray[np.int64],
        model: Model,
    ) -> Self:
        """`offsets` say where each read begins in the batch's signal."""
        found = np.asarray(scalings, np.float64)
        starts, stops = found[:, :2].astype(np.int64).T
        frames, hop = (stops - starts) // model.stride, model.window - model.overlap
        counts = -(-np.maximum(frames * model.stride - model.overlap, 1) // hop) * (frames > 0)
        ends, read = counts.cumsum(), np.repeat(np.arange(len(counts)), counts)
        table = np.empty((len(read), 3), np.int64)
        first = starts[read] + (np.arange(len(read)) - (ends - counts)[read]) * hop
        table[:, 0] = offsets[read] + first
        table[:, 1] = np.minimum(stops[read] - first, model.window)
        table[:, 2] = np.rint(found[read, 2]).clip(-(2**15), 2**15 - 1)
        frames = (table[:, 1] // model.stride).astype(np.int32)
        return cls(
            found, ends, table, found[read, 2:].astype(np.float32), frames, model.signal.mirrored
        )

    def __len__(self) -> int:
        return len(self.frames)

    def fill(self, target: Windows, signal: NDArray[np.int16], first: int = 0) -> None:
        """All rows of `target`, beginning with window number `first`."""
        rows = slice(first, first + len(target))
        copy_windows(signal, self.table[rows], target.signal, self.mirrored)
        target.scaling[:], target.frames[:] = self.scaling[rows], self.frames[rows]
