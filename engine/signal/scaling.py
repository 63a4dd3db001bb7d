"""Trims stalls, blockages and open pore from a read's ends, and scales the rest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...ext.scaling import copy_moving, measure, shift_and_scale
from ..models.signal_rules import MED_MAD, OPEN_PORE_LEVEL, QUANTILE, SIGNAL_LIMIT

DNA_LIMIT = 3.2
"""Further than this from the shift, a sample is a spike."""


@dataclass(frozen=True, slots=True)
class Scaling:
    """The network sees `(signal[start:end] - shift) / scale`."""

    start: int
    end: int
    shift: float
    scale: float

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


def measure_signal(
    signal: NDArray[np.int16], method: str, open_pore: float = OPEN_PORE_LEVEL
) -> Scaling:
    return Scaling(*measure(signal, method != MED_MAD, open_pore))


def moving_part(signal: NDArray[np.int16], scaling: Scaling) -> NDArray[np.int16]:
    """The trimmed signal, without the stalls, blockages and open pore within it."""
    trimmed = signal[scaling.start : scaling.end]
    part, reach = np.empty_like(trimmed), DNA_LIMIT * scaling.scale
    return part[: copy_moving(trimmed, part, scaling.shift - reach, scaling.shift + reach)]
