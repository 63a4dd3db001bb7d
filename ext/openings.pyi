import numpy as np
from numpy.typing import NDArray

def find_openings(
    signal: NDArray[np.int16], bounds: NDArray[np.int64], levels: NDArray[np.float64]
) -> NDArray[np.int64]:
    """A row for each opening: its read's number, its start and end in that read, and how many of
    its samples lie above each of the read's two `levels`."""
