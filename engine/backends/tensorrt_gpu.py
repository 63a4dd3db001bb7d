"""The TensorRT back end. Its engines build, but none has run on a GPU yet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from ..models.description import INPUT, OUTPUT, Model
from .cuda.streams import Binding, Cuda
from .slot import Gpu, OpenSlot
from .tensorrt_engines import load_tensorrt


class Backend:
    def __init__(self) -> None:
        self._tensorrt, self._cuda = load_tensorrt(), Cuda()
        self.describe = self._cuda.describe

    def opener(self, model: Model, gpu: Gpu, precision: str) -> OpenSlot:
        tensorrt, check = self._tensorrt, self._tensorrt.checked
        runtimes: list[Any] = []

        @lru_cache(1)
        def engine_for(size: int) -> Any:
            """One serves every stream. Its runtime must outlive it."""
            runtimes.append(tensorrt.module.Runtime(tensorrt.logger))
            return tensorrt.engine(
                model, gpu, precision, size, runtimes[-1].deserialize_cuda_engine
            )

        @contextmanager
        def open_network(binding: Binding) -> Iterator[Callable[[int], None]]:
            engine = engine_for(binding.max_windows)
            context = check(engine.create_execution_context(), "making an execution context")
            for name, address in ((INPUT, binding.signal), (OUTPUT, binding.scores)):
                check(context.set_tensor_address(name, address), f"binding {name}")

            def enqueue(windows: int) -> None:
                assert context is not None
                check(
                    context.set_input_shape(INPUT, (windows, model.window)),
                    "setting the batch size",
                )
                check(context.execute_async_v3(binding.stream), "running the engine")

            try:
                yield enqueue
            finally:
                context = None  # Frees its memory now, whoever still holds `enqueue`.

        return partial(self._cuda.slot, model, gpu, precision, open_network)
