"""ONNX Runtime's CUDA provider, bound to our own streams and buffers. Not yet run on a GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from ..errors import DeviceError, DeviceMemoryError, first_line
from ..models.description import INPUT, OUTPUT, Model
from .cuda.streams import Binding, Cuda
from .onnx_cpu import import_onnxruntime, session_options
from .precision import graph_in
from .slot import Gpu, OpenSlot

PROVIDER = "CUDAExecutionProvider"


@contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        no_memory = re.search(r"out of memory|Failed to allocate|ALLOC_FAILED", str(error))
        kind = DeviceMemoryError if no_memory else DeviceError
        raise kind(f"ONNX Runtime failed on the GPU: {first_line(error)}") from error


class Backend:
    def __init__(self) -> None:
        self._runtime = import_onnxruntime()
        if PROVIDER not in self._runtime.get_available_providers():
            raise DeviceError(
                "ONNX Runtime has no CUDA provider: replace onnxruntime with onnxruntime-gpu"
            )
        self._runtime.preload_dlls()
        self._cuda = Cuda()
        self.describe = self._cuda.describe

    def opener(self, model: Model, gpu: Gpu, precision: str) -> OpenSlot:
        graph = graph_in(model, precision)
        value = np.float16 if precision == "fp16" else np.float32

        @contextmanager
        def open_network(binding: Binding) -> Iterator[Callable[[int], None]]:
            options = {
                "device_id": gpu.index,
                "user_compute_stream": str(binding.stream),
                # The default searches anew for each batch size.
                "cudnn_conv_algo_search": "HEURISTIC",
            }
            with _runtime_errors():
                session = self._runtime.InferenceSession(
                    graph, session_options(), [(PROVIDER, options)], enable_fallback=False
                )
            # Without a usable GPU it only logs a line, and runs on the CPU.
            if session.get_providers()[0] != PROVIDER:
                raise DeviceError(
                    "ONNX Runtime cannot start its CUDA provider: it needs CUDA and cuDNN"
                )
            no_waiting = self._runtime.RunOptions()
            no_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")

            def enqueue(windows: int) -> None:
                assert session is not None
                with _runtime_errors():
                    bound = session.io_binding()
                    bound.bind_input(
                        INPUT, "cuda", gpu.index, value, (windows, model.window), binding.signal
                    )
                    shape = (windows, model.frames, model.scores_per_frame)
                    bound.bind_output(OUTPUT, "cuda", gpu.index, value, shape, binding.scores)
                    session.run_with_iobinding(bound, no_waiting)

            try:
                yield enqueue
            finally:
                session = None  # Frees its memory now, whoever still holds `enqueue`.

        return partial(self._cuda.slot, model, gpu, precision, open_network)
