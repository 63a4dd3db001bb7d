"""Holds a slot to ONNX Runtime's result on the CPU before it is given a read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from ..decode.search import Posterior
from ..decode.sparse import all_moves, best_moves
from ..errors import DeviceError
from ..models.description import Model
from ..signal.windows import Windows
from .onnx_cpu import CpuSlot
from .slot import OpenSlot, Slot

MAX_DISTANCE = 0.15
"""Mean total variation of a frame's posterior. FP16 from a GPU gives about 0.02, INT8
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


def distance_between(posterior: Posterior, expected: Posterior) -> float:
    """`expected` has all moves. Against a GPU's best ones, only its own best count."""
    given, wanted = np.asarray(posterior, np.float32), np.asarray(expected, np.float32)
    if posterior.dtype == np.uint8:
        forms: list[NDArray[np.uint8]] = [posterior.view(np.uint8), best_moves(wanted)]
        given, wanted = (all_moves(form, expected.shape[2] // 5) for form in forms)
    return float(np.abs(given - wanted).sum(axis=2).mean() / 2)


def checker(model: Model) -> Callable[[OpenSlot], OpenSlot]:
    """Makes a slot prove itself, in its smallest batch and at the end of its largest."""
    probes = probe_windows(model, 2)
    expected = list(CpuSlot(model, model.graph).run(probes))

    def check(slot: Slot, rows: list[int]) -> None:
        windows = Windows(probes.signal[rows], probes.scaling[rows], probes.frames[rows])
        *_, last = slot.run(windows)
        if not (distance := distance_between(last[-1:], expected[rows[-1]])) <= MAX_DISTANCE:
            raise DeviceError(
                f"the GPU's scores differ from the CPU's (by {distance:.2f}): "
                "try --precision fp32, another --backend, or -x cpu"
            )

    def checked(open_slot: OpenSlot) -> OpenSlot:
        @contextmanager
        def open_checked(size: int) -> Iterator[Slot]:
            with open_slot(size) as slot:
                check(slot, [0])
                check(slot, [0] * (size - 1) + [1])
                yield slot

        return open_checked

    return checked
