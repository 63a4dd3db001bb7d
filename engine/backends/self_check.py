"""Holds a slot to ONNX Runtime's result on the CPU before it is given a read."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from ...ext.search import CODES_PER_NAT
from ..decode.search import Posterior
from ..errors import DeviceError
from ..models.description import Model
from ..signal.windows import Windows
from .onnx_cpu import CpuSlot
from .slot import OpenSlot, Slot

MAX_DISTANCE = 0.15
"""Mean total variation of a frame's posterior. FP16 with 8-bit codes gives about 0.02, INT8
0.04 to 0.08, and a wrong layout or an overflow nearly 1."""


def probe_windows(model: Model, count: int) -> Windows:
    """Random steps, about as long and as noisy as DNA's."""
    random = np.random.default_rng(0)
    windows = Windows.empty(count, model.window)
    steps = np.cumsum(random.random(windows.signal.shape) < 0.11, axis=1, dtype=np.int64)
    levels = np.take_along_axis(random.uniform(-100, 100, (count, model.window + 1)), steps, 1)
    windows.signal[:] = 500 + levels + random.normal(0, 10, steps.shape)
    windows.scaling[:] = 500, 65
    windows.frames[:] = model.frames
    return windows


def as_probabilities(posterior: Posterior) -> NDArray[np.float32]:
    values = posterior.astype(np.float32)
    return np.exp(values / -CODES_PER_NAT) if posterior.dtype == np.uint8 else values


def distance_between(posterior: Posterior, expected: Posterior) -> float:
    return float(np.abs(as_probabilities(posterior) - expected).sum(axis=2).mean() / 2)


def checked(open_slot: OpenSlot, model: Model) -> OpenSlot:
    windows = probe_windows(model, 2)
    expected = np.concatenate(list(CpuSlot(model, model.graph).run(windows)))

    @contextmanager
    def open_checked(size: int) -> Iterator[Slot]:
        with open_slot(size) as slot:
            given = np.concatenate([piece.copy() for piece in slot.run(windows[:size])])
            distance = distance_between(given, expected[:size])
            if not distance <= MAX_DISTANCE:
                raise DeviceError(
                    f"the GPU's scores differ from the CPU's (by {distance:.2f}): "
                    "try --precision fp32, another --backend, or -x cpu"
                )
            yield slot

    return open_checked
