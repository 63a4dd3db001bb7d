import numpy as np
from numpy.typing import NDArray

def stitch(
    bases: NDArray[np.uint8], qualities: NDArray[np.uint8], overlap: int, frames: int
) -> tuple[str, bytes, NDArray[np.uint8]]:
    """A read's sequence, qualities and moves, from its decoded [windows, frames]."""
