import numpy as np
from numpy.typing import NDArray

def shift_and_scale(values: NDArray[np.int16], quantile: bool) -> tuple[float, float]:
    """Of all the values: from percentiles 6, 14, 86 and 94, or else the median and the MAD."""

def quantiles(values: NDArray[np.int16], low: float, high: float) -> tuple[float, float]:
    """The values at two quantiles, without interpolation."""

def first_moving(signal: NDArray[np.int16]) -> int | None:
    """The sample at which DNA begins to move, if it does."""

def measure(
    signal: NDArray[np.int16], quantile: bool, edge: float
) -> tuple[int, int, float, float]:
    """The start and end of a read's DNA, and the shift and scale of the part that moves.

    Flat signal is left off both ends, and then the samples that lie `edge` scales from the shift.
    A signal with no spread has no bases in it, so all of it is left off.
    """

def copy_moving(
    signal: NDArray[np.int16], target: NDArray[np.int16], low: float, high: float
) -> int:
    """Copies to `target` the samples from `low` to `high` where DNA moves, and gives how many."""
