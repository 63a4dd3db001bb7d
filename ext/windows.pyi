import numpy as np
from numpy.typing import NDArray

def copy_windows(
    signal: NDArray[np.int16],
    table: NDArray[np.int64],
    target: NDArray[np.int16],
    mirror: bool = False,
) -> None:
    """Each row of `table` is a window's start in `signal`, its length, and what to pad it with.
    With `mirror`, the padding is the window itself, backwards and forwards in turn."""
