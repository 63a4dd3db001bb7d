"""From a PyTorch network to an ONNX graph of standard operators."""

import io
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from torch import nn

from ..engine.backends.onnx_cpu import import_onnxruntime, session_options
from ..engine.models.description import INPUT, OPSET, OUTPUT
from ..engine.signal.rescaling import SHORTEST_READ
from ..network import Network
from ..network.rescaler import Rescaler


def to_onnx(network: Network, window: int) -> bytes:
    """The batch is dynamic. So is the length, unless attention spans the whole window."""
    lengths = [{1: "samples"}, {1: "frames"}] if network.config.span else [{}, {}]
    return _traced(network, window, OUTPUT, lengths)


def rescaler_to_onnx(rescaler: Rescaler) -> bytes:
    return _traced(rescaler, SHORTEST_READ, "correction", [{1: "samples"}, {}])


def _traced(network: nn.Module, window: int, output: str, lengths: list[dict[int, str]]) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of each size that it makes a constant, which is what is wanted here.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            (torch.zeros(2, window),),
            file,  # pyright: ignore[reportArgumentType]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=[output],
            dynamic_axes={INPUT: {0: "batch", **lengths[0]}, output: {0: "batch", **lengths[1]}},
        )
    model = onnx.load_from_string(_fold_constants(file.getvalue()))
    del model.opset_import[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def _fold_constants(graph: bytes) -> bytes:
    """ONNX Runtime's basic level folds what the tracer left, and adds no operator of its own."""
    runtime = import_onnxruntime()
    options = session_options()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder, "folded.onnx"))
        runtime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        return path.read_bytes()
