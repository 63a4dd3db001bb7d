"""From the search's own chance of error to the qualities that a call reports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

MIN_QUALITY, MAX_QUALITY = 1, 50


@dataclass(frozen=True)
class Calibration:
    """Quality = scale * the decoder's own Phred score + bias."""

    scale: float = 1.0
    bias: float = 0.0

    def phred(self, errors: NDArray[np.float32]) -> NDArray[np.float32]:
        raw = np.log10(np.maximum(errors, np.float32(1e-6)))
        return (raw * (-10 * self.scale) + self.bias).clip(MIN_QUALITY, MAX_QUALITY)
