"""A CUDA stream and its buffers through pycuda, for TensorRT and ONNX Runtime.

It has run only against a stand-in for pycuda, never on a GPU.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ...decode.search import Posterior
from ...errors import DeviceError, DeviceMemoryError, first_line
from ...models.description import Model
from ...signal.windows import Windows
from ..slot import Gpu, Slot
from .buffers import PINNED, slot_arrays
from .kernels import Kernels, compile_kernels


@dataclass(frozen=True)
class Binding:
    """Where a network is to run: a stream's handle, and the addresses of its input and output."""

    stream: int
    signal: int
    scores: int
    max_windows: int


OpenNetwork = Callable[[Binding], AbstractContextManager[Callable[[int], None]]]
"""Gives a function that queues the network for a number of windows."""


class Cuda:
    def __init__(self) -> None:
        self.driver: Any = import_module("pycuda.driver")
        self._contexts: dict[int, Any] = {}
        with self.errors():
            self.driver.init()

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except self.driver.MemoryError as error:
            raise DeviceMemoryError(f"the GPU is out of memory: {first_line(error)}") from error
        except self.driver.Error as error:
            raise DeviceError(f"CUDA failed: {first_line(error)}") from error

    @contextmanager
    def current(self, index: int) -> Iterator[None]:
        """A context left on a thread's stack would abort the process at exit."""
        with self.errors():
            # Kept, since CUDA destroys a primary context, and all in it, with its last holder.
            if index not in self._contexts:
                self._contexts[index] = self.driver.Device(index).retain_primary_context()
            context = self._contexts[index]
            context.push()
            try:
                yield
            finally:
                context.pop()

    def describe(self, index: int) -> Gpu:
        with self.current(index):
            device = self.driver.Device(index)
            gpu = Gpu(
                index, device.name(), device.compute_capability(), self.driver.mem_get_info()[0]
            )
        compile_kernels(1, False, gpu.capability)
        return gpu

    @contextmanager
    def slot(
        self, model: Model, gpu: Gpu, precision: str, open_network: OpenNetwork, size: int
    ) -> Iterator[Slot]:
        with self.current(gpu.index), ExitStack() as stack:
            yield _StreamSlot(self, model, gpu, precision, open_network, size, stack)


class _StreamSlot:
    def __init__(
        self,
        cuda: Cuda,
        model: Model,
        gpu: Gpu,
        precision: str,
        open_network: OpenNetwork,
        size: int,
        stack: ExitStack,
    ) -> None:
        self._cuda, self._model = cuda, model
        driver = cuda.driver
        self._kernels = Kernels(model.scores_per_frame, precision == "fp16", gpu.capability)
        self._stream = driver.Stream()
        # Waiting on this sleeps, where waiting on the stream would spin on a decoder's core.
        self._done = driver.Event(
            driver.event_flags.BLOCKING_SYNC | driver.event_flags.DISABLE_TIMING
        )
        self._device: dict[str, int] = {}
        self._host: dict[str, Any] = {}
        stack.callback(self._host.clear)
        for name, array in slot_arrays(model, size, precision).items():
            allocation = driver.mem_alloc(array.nbytes)
            stack.callback(allocation.free)
            self._device[name] = int(allocation)
            if name in PINNED:
                self._host[name] = driver.pagelocked_empty(array.shape, np.dtype(array.dtype))
        binding = Binding(self._stream.handle, self._device["signal"], self._device["scores"], size)
        self._network = stack.enter_context(open_network(binding))

    def run(self, windows: Windows) -> Iterator[Posterior]:
        driver, model, device, count = self._cuda.driver, self._model, self._device, len(windows)
        stream = self._stream.handle
        with self._cuda.errors():
            for name, values in (("raw", windows.signal), ("scaling", windows.scaling)):
                self._host[name][:count] = values
                driver.memcpy_htod_async(device[name], self._host[name][:count], self._stream)
            self._kernels.scale_signal(
                stream, count, model.window, device["raw"], device["scaling"], device["signal"]
            )
            self._network(count)
            self._kernels.posterior(
                stream,
                count,
                model.frames,
                device["scores"],
                device["scratch"],
                device["posterior"],
            )
            driver.memcpy_dtoh_async(
                self._host["posterior"][:count], device["posterior"], self._stream
            )
            self._done.record(self._stream)
            self._done.synchronize()
        yield self._host["posterior"][:count]
