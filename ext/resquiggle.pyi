import numpy as np
from numpy.typing import NDArray

def align_to_levels(
    signal: NDArray[np.float32], levels: NDArray[np.float32], band: int, starts: int, toll: float
) -> NDArray[np.int32]:
    """Each sample's position in `levels`. The path begins among the first `starts`.

    Each step costs `toll`, which decides only where the band goes.
    """
