import numpy as np
from numpy.typing import NDArray

def align_to_levels(
    signal: NDArray[np.float32], levels: NDArray[np.float32], band: int, starts: int, toll: float
) -> NDArray[np.int32]:
    """Each sample's position in `levels`. The path begins among the first `starts`.

    Each step costs `toll`, which decides only where the band goes.
    """

def align_to_scores(
    scores: NDArray[np.float32],
    stay: NDArray[np.int32],
    enter: NDArray[np.int32],
    band: int,
    starts: int,
) -> NDArray[np.int32]:
    """Each frame's position, given the columns of `scores` that stay at and enter each one."""
