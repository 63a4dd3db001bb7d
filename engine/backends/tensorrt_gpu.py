"""The TensorRT back end. Its engines build, but none has run on a GPU yet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import DeviceMemoryError
from ..models.description import INPUT, OUTPUT, Model
from .cuda.driver import Gpu
from .cuda.stream_slot import Binding, Enqueue, GpuNetwork
from .gpu_graph import gpu_graph
from .tensorrt_engines import load_tensorrt


def load() -> str:
    module = load_tensorrt().module
    return f"{module.__name__} {module.__version__}"


class _Engine:
    """One engine serves all of a GPU's streams, and goes with the last of them, while the GPU's
    context is still there. Its profile takes any smaller batch, which a stream may shrink to."""

    def __init__(self, graph: bytes, window: int, gpu: Gpu) -> None:
        self._graph, self._window, self._gpu = graph, window, gpu
        self._tensorrt = load_tensorrt()
        self._runtime: Any = None
        self._engine: Any = None
        self._users = self._largest = 0

    @contextmanager
    def open(self, binding: Binding) -> Iterator[Enqueue]:
        contexts: dict[int, Any] = {}

        def enqueue(size: int) -> None:
            queued = contexts[size].execute_async_v3(binding.stream)
            self._tensorrt.checked(queued, "running the engine")

        self._users += 1
        try:
            self._bind(contexts, binding)
            yield enqueue
        finally:
            contexts.clear()
            self._users -= 1
            if not self._users:
                self._engine = None
                self._runtime = None

    def _bind(self, contexts: dict[int, Any], binding: Binding) -> None:
        """A captured context must not change its shape, so each size has one. They take turns on
        the stream, and so share their memory."""
        tensorrt, check = self._tensorrt, self._tensorrt.checked
        if self._engine is None:
            self._runtime = tensorrt.start(tensorrt.module.Runtime)
            load = self._runtime.deserialize_cuda_engine
            self._engine = tensorrt.engine(
                self._graph, self._window, self._gpu, binding.sizes[-1], load
            )
            self._largest = binding.sizes[-1]
        if binding.sizes[-1] > self._largest:
            raise DeviceMemoryError("the engine was built for a smaller batch")
        strategy = tensorrt.module.ExecutionContextAllocationStrategy.USER_MANAGED
        for size in binding.sizes:
            contexts[size] = check(
                self._engine.create_execution_context(strategy), "making an execution context"
            )
            check(contexts[size].set_input_shape(INPUT, (size, self._window)), "setting a shape")
            for name, address in ((INPUT, binding.signal), (OUTPUT, binding.scores)):
                check(contexts[size].set_tensor_address(name, address), f"binding {name}")
        needs = [contexts[size].update_device_memory_size_for_shapes() for size in contexts]
        memory = binding.allocate(needed := max(*needs, 1))
        for size in contexts:
            contexts[size].set_device_memory(memory, needed)


def network(model: Model, gpu: Gpu, precision: str) -> GpuNetwork:
    graph, tanh_scale = gpu_graph(model, precision)
    return GpuNetwork(_Engine(graph, model.window, gpu).open, tanh_scale, capturable=True)
