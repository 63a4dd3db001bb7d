"""Trims open pore and the opening stall from a read, and scales the rest for the network."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..ext.scaling import flat_length, noise_level, spread

SCALINGS = QUANTILE, MED_MAD = "quantile", "med_mad"
"""The median moves with a read's composition twice as far as the outer quantiles do, and five
times as far on R10.4.1. Training uses quantiles; `MED_MAD` is for the models that were not."""
QUANTILE_SHIFT, QUANTILE_SCALE = 0.53, 0.427
"""Shares of the range between the tails, at which both scalings agree for typical R9.4.1 reads."""
MAD_TO_DEVIATION = 1.4826
SIGNAL_LIMIT = 5.0
"""Scaled signal is clipped here. DNA stays within 3, and spikes would overflow FP16."""
OPEN_PORE_LEVEL = 4.5
END_SAMPLES = 200
"""Open pore further than this from an end is left in place: there is DNA beyond it."""
STALL_SAMPLES = 16_000
STALL_DEVIATION = 2.2
"""In units of noise. Moving DNA varies by about 5."""
BLOCK_SAMPLES, MAX_BLOCKS = 160, 1024
MOVING_DEVIATION, MOVING_OFFSET = 0.45, 1.25
"""A block's least deviation, and its mean's greatest offset, over a usual block's deviation."""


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
) -> NDArray[np.float32]:
    scaled = (signal - shift) / scale
    return scaled.clip(-SIGNAL_LIMIT, SIGNAL_LIMIT, out=scaled)


def _open_pore_length(signal: NDArray[np.int16], threshold: float) -> int:
    """How far open pore reaches from the start, across gaps of under `END_SAMPLES`."""
    length = 0
    while (ahead := signal[length : length + END_SAMPLES]).size and ahead.max() > threshold:
        length += int(np.flatnonzero(ahead > threshold)[-1]) + 1
    return length


def _shift_and_scale(figures: tuple[float, ...], method: str) -> tuple[float, float]:
    median, mad, lower, upper = figures
    if method == MED_MAD:
        return median, MAD_TO_DEVIATION * mad
    return lower + QUANTILE_SHIFT * (upper - lower), QUANTILE_SCALE * (upper - lower)


def rescaled(values: NDArray[np.floating], method: str) -> NDArray[np.float32]:
    """Levels or scaled signal, scaled afresh as a read of them would be."""
    unit = 30_000 / max(float(np.abs(values).max()), 1e-9)
    shift, scale = _shift_and_scale(spread(np.rint(values * unit).astype(np.int16)), method)
    return ((values * unit - shift) / (scale or unit)).astype(np.float32)


def _moving_part(signal: NDArray[np.int16]) -> NDArray[np.int16]:
    """Blocks from all along the read, without stalls, blockages and open pore."""
    count = len(signal) // BLOCK_SAMPLES
    if count < 4:
        return signal
    blocks = signal[: count * BLOCK_SAMPLES].reshape(count, -1)[:: count // MAX_BLOCKS + 1]
    values = blocks.astype(np.float32)
    means, deviations = values.mean(1), values.std(1)
    usual = np.sort(deviations)[len(deviations) * 4 // 5]
    varying = deviations >= MOVING_DEVIATION * usual
    centre = np.sort(means[varying])[varying.sum() // 2]
    return blocks[varying & (np.abs(means - centre) <= MOVING_OFFSET * usual)].ravel()


def measure_signal(signal: NDArray[np.int16], method: str) -> Scaling:
    """A signal with no spread has no bases in it, so all of it is trimmed."""
    median, mad, *_ = figures = spread(signal)
    noise = noise_level(signal)
    # A long stall shrinks the MAD until DNA itself would pass for open pore.
    threshold = median + OPEN_PORE_LEVEL * max(MAD_TO_DEVIATION * mad, 4 * noise)
    half = len(signal) // 2
    start = _open_pore_length(signal[:half], threshold)
    end = len(signal) - _open_pore_length(signal[:half:-1], threshold)
    # The stall lies at the median, so it would halve a short read's scale.
    start += flat_length(signal[start : min(start + STALL_SAMPLES, end)], STALL_DEVIATION * noise)
    if method == QUANTILE:
        median, mad, *_ = figures = spread(_moving_part(signal[start:end]))
    elif end - start < 0.99 * len(signal):  # Less barely moves the median.
        median, mad, *_ = figures = spread(signal[start:end])
    if mad == 0:
        return Scaling(0, 0, median, 1.0)
    return Scaling(start, end, *_shift_and_scale(figures, method))
