"""The arrays that a slot keeps on its GPU."""

from dataclasses import dataclass
from math import prod

import numpy as np

from ...models.description import Model


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: str

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


PINNED = ("raw", "scaling", "posterior")
"""Those that have a twin in page-locked host memory."""


def slot_arrays(model: Model, windows: int, precision: str) -> dict[str, Array]:
    value = "float16" if precision == "fp16" else "float32"
    scores = (windows, model.frames, model.scores_per_frame)
    return {
        "raw": Array((windows, model.window), "int16"),
        "scaling": Array((windows, 2), "float32"),
        "signal": Array((windows, model.window), value),
        "scores": Array(scores, value),
        "scratch": Array((windows, model.frames + 1, model.scores_per_frame // 5), "float32"),
        "posterior": Array(scores, "uint8" if model.head == "crf" else "float32"),
    }
