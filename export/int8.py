"""Static INT8 quantisation. Its scales are fixed, so a call does not depend on its batch."""

import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..engine.backends.onnx_cpu import import_onnxruntime
from ..engine.model import INPUT

CALIBRATION_WINDOWS = 32
PRODUCTS = ["MatMul", "Gemm"]


class _Windows:
    def __init__(self, signal: NDArray[np.float32]) -> None:
        self._feeds: Iterator[dict[str, Any]] = ({INPUT: window[None]} for window in signal)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def to_int8(graph: bytes, signal: NDArray[np.float32]) -> bytes:
    """Only products with weight matrices are quantised: attention and the band stay in FP32."""
    import_onnxruntime()
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    weights = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    linear = [
        node.name
        for node in model.graph.node
        if node.op_type in PRODUCTS and node.input[1] in weights
    ]
    reader: Any = _Windows(signal[:CALIBRATION_WINDOWS])
    # The library advises on the root logger, which would install a handler in the host program.
    silencer = logging.NullHandler()
    logging.root.addHandler(silencer)
    try:
        with TemporaryDirectory() as folder:
            quantization.quantize_static(
                model,
                path := Path(folder, "int8.onnx"),
                reader,
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=PRODUCTS,
                nodes_to_quantize=linear,
                per_channel=True,
                # Seven-bit weights, or sums saturate on x86 without VNNI.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={
                    "OpTypesToExcludeOutputQuantization": PRODUCTS,
                    "DedicatedQDQPair": True,
                },
            )
            return path.read_bytes()
    finally:
        logging.root.removeHandler(silencer)
