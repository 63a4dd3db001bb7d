"""ONNX Runtime's CUDA provider, bound to our own streams and buffers. Not yet run on a GPU."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

from ..errors import DeviceError, DeviceMemoryError, first_line
from ..models.description import INPUT, OUTPUT, Model
from .cuda.driver import Gpu
from .cuda.stream_slot import VALUES, Binding, Enqueue, GpuNetwork
from .gpu_graph import gpu_graph
from .onnx_cpu import import_onnxruntime, session_options

PROVIDER = "CUDAExecutionProvider"


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        no_memory = re.search(r"out of memory|Failed to allocate|ALLOC_FAILED", str(error))
        kind = DeviceMemoryError if no_memory else DeviceError
        raise kind(f"ONNX Runtime failed on the GPU: {first_line(error)}") from error


def load() -> str:
    runtime = import_onnxruntime()
    if PROVIDER not in runtime.get_available_providers():
        raise DeviceError(
            "ONNX Runtime has no CUDA provider: replace onnxruntime with onnxruntime-gpu"
        )
    with redirect_stdout(sys.stderr):  # It prints its failures, and records may be going there.
        runtime.preload_dlls()
    return f"onnxruntime {runtime.__version__}"


class _Session:
    def __init__(self, graph: bytes, gpu: Gpu, stream: int) -> None:
        runtime = import_onnxruntime()
        options = {
            "device_id": gpu.index,
            "user_compute_stream": str(stream),
            "cudnn_conv_algo_search": "HEURISTIC",
        }
        self._index, self._bound = gpu.index, {}
        self._no_waiting = runtime.RunOptions()
        self._no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
        with _runtime_errors():
            self._session: Any = runtime.InferenceSession(
                graph, session_options(), [(PROVIDER, options)], enable_fallback=False
            )

    def bind(self, model: Model, precision: str, binding: Binding) -> None:
        # Without a usable GPU it only logs a line, and runs on the CPU.
        if self._session.get_providers()[0] != PROVIDER:
            raise DeviceError(
                "ONNX Runtime cannot start its CUDA provider: it needs CUDA and cuDNN"
            )
        place = "cuda", self._index, VALUES[precision].type
        with _runtime_errors():
            for size in binding.sizes:
                self._bound[size] = self._session.io_binding()
                self._bound[size].bind_input(INPUT, *place, (size, model.window), binding.signal)
                shape = (size * model.frames, model.scores_per_frame)
                self._bound[size].bind_output(OUTPUT, *place, shape, binding.scores)

    def enqueue(self, size: int) -> None:
        with _runtime_errors():
            self._session.run_with_iobinding(self._bound[size], self._no_waiting)

    def close(self) -> None:
        """Frees its memory now, whoever still holds it."""
        self._bound.clear()
        self._session = None


def network(model: Model, gpu: Gpu, precision: str) -> GpuNetwork:
    """Not captured: ONNX Runtime allocates as it runs."""
    graph, tanh_scale = gpu_graph(model, precision)

    @contextmanager
    def open_network(binding: Binding) -> Iterator[Enqueue]:
        with closing(_Session(graph, gpu, binding.stream)) as session:
            session.bind(model, precision, binding)
            yield session.enqueue

    return GpuNetwork(open_network, tanh_scale)
