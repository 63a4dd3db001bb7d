import numpy as np
from numpy.typing import NDArray

def spread(signal: NDArray[np.int16]) -> tuple[float, float, float, float]:
    """The median, the MAD, the mean of percentiles 6 and 14, and that of 86 and 94; or zeros."""

def noise_level(signal: NDArray[np.int16]) -> float:
    """The deviation within a level, from the steps between the first samples."""

def flat_length(signal: NDArray[np.int16], deviation: float) -> int:
    """Where the signal begins to vary by more than `deviation`; 0 if it never does."""
