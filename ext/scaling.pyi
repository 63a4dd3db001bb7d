from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SHORTEST_READ: int
LONGEST_READ: int

class Rescaler:
    def __init__(self, layers: Sequence[tuple[NDArray[np.float32], NDArray[np.float32]]]) -> None:
        """Each layer's weights, [outputs, inputs], and bias."""

    def __call__(
        self, signal: NDArray[np.int16], shift: float, scale: float, limit: float
    ) -> tuple[float, float]:
        """For the signal scaled so and clipped at `limit`: a shift, and the log of a scale."""

def shift_and_scale(values: NDArray[np.int16], quantile: bool) -> tuple[float, float]:
    """Of all the values: from percentiles 6, 14, 86 and 94, or else the median and the MAD."""

def quantiles(values: NDArray[np.int16], low: float, high: float) -> tuple[float, float]:
    """The values at two quantiles, without interpolation."""

def first_moving(signal: NDArray[np.int16]) -> int | None:
    """The sample at which DNA begins to move, if it does."""

def measure(
    signal: NDArray[np.int16],
    bounds: NDArray[np.int64],
    quantile: bool,
    edge: float,
    rescaler: Rescaler | None = None,
    limit: float = 0,
) -> NDArray[np.float64]:
    """For each read, whose `bounds` in `signal` are a row: the start and end of its DNA, and the
    shift and scale of the part that moves. A `rescaler` corrects those of short reads.

    Flat signal is left off both ends, and then the samples that lie `edge` scales from the shift.
    A signal with no spread has no bases in it, so all of it is left off.
    """

def moving_part(
    signal: NDArray[np.int16], scaling: tuple[int, int, float, float]
) -> NDArray[np.int16]:
    """What a rescaler sees of a short read: no stalls, blockages, open pore or spikes."""
