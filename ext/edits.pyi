from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MAX_PATTERN: int
IUPAC: dict[str, str]

class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None: ...
    def search(self, text: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each pattern's least distance to a part of `text`, and where the first such part ends."""
