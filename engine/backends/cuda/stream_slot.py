"""The slot of every GPU back end: a stream, its buffers, and a CUDA graph for each batch size."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from threading import Lock
from typing import Any, Protocol

import numpy as np

from ...decode.search import PIECE_WINDOWS, Posterior
from ...decode.sparse import FRAME
from ...errors import DeviceError
from ...models.description import Model
from ...signal.windows import Windows
from ..slot import Slot
from .calls import on_gpu, pycuda_errors, result_of
from .driver import Gpu
from .kernels import Kernels, Variant

logger = logging.getLogger(__name__)

VALUES = {"fp16": np.dtype("f2"), "fp32": np.dtype("f4")}
NON_BLOCKING = 1
"""The flag of a stream that does not wait for the default stream."""

_setting_up = Lock()
"""Allocating or freeing may synchronise the device, which would spoil another thread's capture."""


@dataclass(frozen=True)
class Binding:
    """Where a network is to run: a stream's handle, and the addresses of its input and output."""

    stream: int
    signal: int
    scores: int
    sizes: list[int]
    """The only numbers of windows that it will be asked to run, in rising order."""
    allocate: Callable[[int], int]
    """Gives the address of that many bytes, which last as long as the slot."""


Enqueue = Callable[[int], None]


@dataclass(frozen=True)
class GpuNetwork:
    """All that a back end adds to a slot."""

    open: Callable[[Binding], AbstractContextManager[Enqueue]]
    tanh_scale: float = 0.0
    """Unless 0, the scores are this times the tanh of what the network gives."""
    capturable: bool = False
    """Whether what it queues may be frozen in a CUDA graph."""


class GpuBackend(Protocol):
    """A back end's module. Either function raises `DeviceError` if it cannot run."""

    def load(self) -> str:
        """Imports the library, and gives its name and version."""
        ...

    def network(self, model: Model, gpu: Gpu, precision: str) -> GpuNetwork:
        """Its slots share what can be shared on that GPU."""
        ...


def batch_sizes(largest: int) -> list[int]:
    """Each size costs a runtime new plans or kernels, so a batch is rounded up to one of few."""
    return sorted({max(largest // share, 1) for share in (8, 2, 1)})


@contextmanager
def open_stream_slot(
    model: Model, gpu: Gpu, precision: str, network: GpuNetwork, size: int
) -> Iterator[Slot]:
    with on_gpu(gpu.index) as pycuda:
        slot = StreamSlot(pycuda, model)
        try:
            with _setting_up:
                slot.open(gpu, precision, network, size)
            yield slot
        finally:
            with _setting_up:
                slot.close()


class StreamSlot:
    def __init__(self, pycuda: Any, model: Model) -> None:
        self._pycuda, self._model = pycuda, model
        self._bindings = import_module("cuda.bindings.driver")
        self._held = ExitStack()
        self._stream: Any = None
        self._done: Any = None
        self._host: dict[str, Any] = {}
        self._device: dict[str, int] = {}
        self._graphs: dict[int, Any] = {}

    def open(self, gpu: Gpu, precision: str, network: GpuNetwork, size: int) -> None:
        model, flags = self._model, self._pycuda.event_flags
        self._stream = self._pycuda.Stream(NON_BLOCKING)
        # Waiting on this sleeps, where waiting on the stream would spin on a decoder's core.
        self._done = self._pycuda.Event(flags.BLOCKING_SYNC | flags.DISABLE_TIMING)
        states, value_bytes = model.scores_per_frame // 5, VALUES[precision].itemsize
        variant = Variant(states, precision == "fp16", network.tanh_scale, model.signal.limit)
        self._kernels = Kernels(variant, gpu.capability)
        self._held.callback(self._kernels.unload)
        answer = (FRAME.itemsize, "u1") if states > 1 else (5, "f4")
        self._pin("raw", (size, model.window), "i2")
        self._pin("scaling", (size, 2), "f4")
        self._pin("answer", (size, model.frames, answer[0]), answer[1])
        self._device |= {
            "signal": self._allocate(size * model.window * value_bytes),
            "scores": self._allocate(size * model.frames * model.scores_per_frame * value_bytes),
            "scratch": self._allocate(size * (model.frames + 1) * states * 4),
        }
        self._sizes, at = batch_sizes(size), self._device
        binding = Binding(
            self._stream.handle, at["signal"], at["scores"], self._sizes, self._allocate
        )
        self._network = self._held.enter_context(network.open(binding))
        for count in reversed(self._sizes):
            # A runtime finishes setting itself up in its first run, which cannot be captured.
            self._enqueue(count)
            self._wait()
            if network.capturable:
                self._capture(count)

    def close(self) -> None:
        if self._stream:  # Work may still be queued after a failure, and it uses the buffers.
            self._bindings.cuStreamSynchronize(self._stream.handle)
        try:
            self._held.close()
        finally:
            # pycuda destroys these with their last reference, and needs the context for that.
            self._stream = self._done = None
            self._host.clear()

    def run(self, windows: Windows) -> Iterator[Posterior]:
        count = len(windows)
        size = next(size for size in self._sizes if size >= count)
        self._host["raw"][:count], self._host["scaling"][:count] = windows.signal, windows.scaling
        with pycuda_errors():
            if size in self._graphs:
                launched = self._bindings.cuGraphLaunch(self._graphs[size], self._stream.handle)
                result_of(launched, "running a batch")
            else:
                self._enqueue(size)
            self._wait()
        # Copies, so that the next batch need not wait for this one to be decoded.
        for first in range(0, count, PIECE_WINDOWS):
            yield self._host["answer"][first : min(first + PIECE_WINDOWS, count)].copy()

    def _allocate(self, size: int) -> int:
        allocation = self._pycuda.mem_alloc(size)
        self._held.callback(allocation.free)
        return int(allocation)

    def _pin(self, name: str, shape: tuple[int, ...], kind: str) -> None:
        """A buffer on the GPU with a twin in page-locked memory."""
        array = self._host[name] = self._pycuda.pagelocked_empty(shape, np.dtype(kind))
        self._held.callback(array.base.free)
        array.fill(1)  # The rows past a batch's end are run too, and must not divide by 0.
        self._device[name] = self._allocate(array.nbytes)

    def _enqueue(self, count: int) -> None:
        model, host, at, stream = self._model, self._host, self._device, self._stream.handle
        for name in ("raw", "scaling"):
            self._pycuda.memcpy_htod_async(at[name], host[name][:count], self._stream)
        self._kernels.scale_signal(
            stream, count, model.window, at["raw"], at["scaling"], at["signal"]
        )
        self._network(count)
        self._kernels.posterior(
            stream, count, model.frames, at["scores"], at["scratch"], at["answer"]
        )
        self._pycuda.memcpy_dtoh_async(host["answer"][:count], at["answer"], self._stream)

    def _wait(self) -> None:
        self._done.record(self._stream)
        self._done.synchronize()

    def _capture(self, count: int) -> None:
        """A graph only saves launches, so a slot does without one that cannot be had."""
        bindings, stream = self._bindings, self._stream.handle
        mode = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            with pycuda_errors(), ExitStack() as draft:
                result_of(bindings.cuStreamBeginCapture(stream, mode), "capturing")
                try:
                    self._enqueue(count)
                finally:
                    graph = result_of(bindings.cuStreamEndCapture(stream), "capturing")
                    draft.callback(bindings.cuGraphDestroy, graph)
                ready = result_of(bindings.cuGraphInstantiate(graph, 0), "making a graph")
        except DeviceError as error:
            logger.info("running batches of %d without a CUDA graph: %s", count, error)
            return
        self._held.callback(bindings.cuGraphExecDestroy, ready)
        self._graphs[count] = ready
