from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class Rescaler:
    def __init__(self, layers: Sequence[tuple[NDArray[np.float32], NDArray[np.float32]]]) -> None:
        """Each layer's weights, [outputs, inputs], and bias."""

    def __call__(
        self, signal: NDArray[np.int16], shift: float, scale: float, limit: float
    ) -> tuple[float, float]:
        """For the signal scaled so and clipped at `limit`: a shift, and the log of a scale."""
