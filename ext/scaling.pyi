import numpy as np
from numpy.typing import NDArray

def median_mad(signal: NDArray[np.int16]) -> tuple[float, float]:
    """Exactly NumPy's values; (0, 0) for no samples."""

def noise_level(signal: NDArray[np.int16]) -> float:
    """The deviation within a level, from the steps between the first samples."""

def flat_length(signal: NDArray[np.int16], deviation: float) -> int:
    """Where the signal begins to vary by more than `deviation`; 0 if it never does."""
