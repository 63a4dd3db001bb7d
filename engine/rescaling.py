"""Scales a read for one model, with that model's correction for short reads."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .backends.onnx_cpu import CpuNetwork
from .model import Model
from .signal import Scaling, measure_signal

SHORTEST_READ, LONGEST_READ = 400, 10_000
"""In samples, after trimming. A longer read's own quantiles are as good as the correction."""


class Scaler:
    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def _rescaler(self) -> CpuNetwork:
        """On first use, as long reads on the fused kernel need no ONNX Runtime."""
        return CpuNetwork(self._model.rescaler_graph)

    def measure(self, signal: NDArray[np.int16]) -> Scaling:
        rough = measure_signal(signal, self._model.scaling)
        if not (self._model.rescaler and SHORTEST_READ <= rough.end - rough.start <= LONGEST_READ):
            return rough
        scaled = rough.apply(signal[None, rough.start : rough.end])
        shift, log_scale = self._rescaler(scaled)[0].tolist()
        return replace(
            rough, shift=rough.shift + shift * rough.scale, scale=rough.scale * math.exp(log_scale)
        )
