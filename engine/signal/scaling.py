"""Trims stalls, blockages and open pore from a read's ends, and scales the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...ext.scaling import measure, shift_and_scale
from ..models.signal_rules import MED_MAD, OPEN_PORE_LEVEL, QUANTILE, SIGNAL_LIMIT


class Scaling(NamedTuple):
    """The network sees `(signal[start:end] - shift) / scale`."""

    start: int
    end: int
    shift: float
    scale: float

    @classmethod
    def of(cls, row: NDArray[np.float64]) -> "Scaling":
        start, end, shift, scale = row.tolist()
        return cls(int(start), int(end), shift, scale)

    def apply(self, signal: NDArray[np.int16]) -> NDArray[np.float32]:
        return scale_signal(signal, np.float32(self.shift), np.float32(self.scale))


def scale_signal(
    signal: NDArray[np.int16],
    shift: np.float32 | NDArray[np.float32],
    scale: np.float32 | NDArray[np.float32],
    limit: float = SIGNAL_LIMIT,
) -> NDArray[np.float32]:
    scaled = (signal - shift) / scale
    return scaled.clip(-limit, limit, out=scaled)


def rescaled(values: NDArray[np.floating], method: str) -> NDArray[np.float32]:
    """Levels or scaled signal, scaled afresh as a read of them would be."""
    unit = 30_000 / max(float(np.abs(values).max()), 1e-9)
    shift, scale = shift_and_scale(np.rint(values * unit).astype(np.int16), method == QUANTILE)
    return ((values * unit - shift) / (scale or unit)).astype(np.float32)


def measure_signal(signal: NDArray[np.int16], method: str) -> Scaling:
    whole = np.array([(0, len(signal))])
    return Scaling.of(measure(signal, whole, method != MED_MAD, OPEN_PORE_LEVEL)[0])
