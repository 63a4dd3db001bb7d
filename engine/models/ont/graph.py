"""An LSTM network as an ONNX graph of standard operators, for any batch and length."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ..description import INPUT, OPSET, OUTPUT
from .layers import GATES, Activation, Layers, Weights

IR_VERSION = 8
ONNX_GATES = [0, 3, 1, 2]
"""ONNX's order is input, output, forget, candidate."""


class _Chain:
    """Each operator takes the one before's result, and then constants."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.last = INPUT

    def add(self, operator: str, *others: Any, **attributes: Any) -> None:
        inputs, self.last = [self.last], f"{operator}_{len(self.nodes)}"
        for number, other in enumerate(others):
            if not isinstance(other, str):
                values = np.asarray(other, np.float32 if isinstance(other, float) else None)
                self.constants.append(numpy_helper.from_array(values, f"{self.last}.{number}"))
            inputs.append(other if isinstance(other, str) else f"{self.last}.{number}")
        self.nodes.append(helper.make_node(operator, inputs, [self.last], self.last, **attributes))

    def activate(self, activation: Activation) -> None:
        if activation.function == "swish":
            before = self.last
            self.add("Sigmoid")
            self.add("Mul", before)
        elif activation.function == "tanh":
            self.add("Tanh")
        if activation.gain != 1:
            self.add("Mul", float(activation.gain))
        if math.isfinite(activation.low):
            self.add("Clip", float(activation.low), float(activation.high))


def lstm_graph(layers: Layers, weights: Weights) -> bytes:
    chain = _Chain()
    chain.add("Unsqueeze", [1])
    for number, layer in enumerate(layers.convolutions):
        own = weights[f"conv{number}.weight"], weights[f"conv{number}.bias"]
        chain.add("Conv", *own, pads=[layer.taps // 2] * 2, strides=[layer.stride])
        chain.activate(layer.activation)
    chain.add("Transpose", perm=[2, 0, 1])
    order = np.arange(GATES * layers.size).reshape(GATES, -1)[ONNX_GATES].reshape(1, -1)
    for number, backwards in enumerate(layers.backwards):
        inputs, feedback, bias = (
            weights[f"lstm{number}.{part}"][order] for part in ("inputs", "feedback", "bias")
        )
        biases = np.concatenate([bias, np.zeros_like(bias)], axis=1)
        direction = "reverse" if backwards else "forward"
        chain.add("LSTM", inputs, feedback, biases, hidden_size=layers.size, direction=direction)
        chain.add("Squeeze", [1])
    chain.add("Transpose", perm=[1, 0, 2])
    chain.add("MatMul", weights["head.weight"].T)
    chain.add("Add", weights["head.bias"])
    chain.activate(layers.head)
    if layers.stay_score is not None:
        chain.add("Pad", [0, 0, layers.states, 0, 0, 0], float(layers.stay_score))
    chain.nodes[-1].output[0] = OUTPUT
    signal = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", "samples"])
    shape = ["batch", "frames", 5 * layers.states]
    scores = helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, shape)
    # Filled in place, as each copy of a large network takes hundreds of megabytes.
    model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
    model.graph.CopyFrom(helper.make_graph(chain.nodes, "lstm", [signal], [scores]))
    while chain.constants:
        model.graph.initializer.append(chain.constants.pop())
    return model.SerializeToString()
