"""ONNX Runtime on CPU cores."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..decode.search import Posterior, posterior_of
from ..errors import ModelError, first_line
from ..models.description import INPUT, Model
from ..signal.windows import Windows

BATCH_WINDOWS = 8


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A plan of memory would be kept for every length of window.
    options.enable_mem_pattern = False
    return options


class CpuNetwork:
    """A graph that any number of threads may run at once, each on its own core."""

    def __init__(self, graph: bytes) -> None:
        try:
            self._session = import_onnxruntime().InferenceSession(
                graph, session_options(), ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise ModelError(f"ONNX Runtime cannot load the model: {first_line(error)}") from error
        half = self._session.get_inputs()[0].type == "tensor(float16)"
        self._input_type = np.float16 if half else np.float32

    def __call__(self, signal: NDArray[np.float32]) -> NDArray[np.float32]:
        try:
            (scores,) = self._session.run(
                None, {INPUT: signal.astype(self._input_type, copy=False)}
            )
        except Exception as error:
            raise ModelError(f"ONNX Runtime cannot run the model: {first_line(error)}") from error
        return scores.astype(np.float32, copy=False)


class CpuSlot:
    """Runs windows one by one. That is as fast as in batches, since each stays in the core's
    cache; it skips a short window's padding; and no call can depend on its neighbours."""

    def __init__(self, model: Model, graph: bytes) -> None:
        self._network = CpuNetwork(graph)
        self._model = model
        scores = self._network(np.zeros((1, model.length_step), np.float32))
        shape = (1, model.length_step // model.stride, model.scores_per_frame)
        if scores.shape != shape or not np.isfinite(scores).all():
            raise ModelError(
                f"the graph in {model.path} does not give the scores that it describes"
            )

    def posterior(self, signal: NDArray[np.float32]) -> Posterior:
        """Of scaled signal, [windows, samples]."""
        return posterior_of(self._network(signal))

    def run(self, windows: Windows) -> Iterator[Posterior]:
        for signal in windows.unpadded(self._model):
            yield self.posterior(signal[None])
