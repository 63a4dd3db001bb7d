"""Derives the FP16 graph from the FP32 one. It needs `onnx`, but not torch."""

from typing import Any

import numpy as np

from ..errors import DeviceError
from ..models.description import Model

# Their sums of squares, exponentials and large angles would overflow or lose too much in FP16.
FP32_OPS = {"LayerNormalization", "LogSoftmax", "Sin", "Cos", "Range"}
FP16_MAX = 65504


def check_precision(model: Model, precision: str) -> None:
    if precision != model.precision and (model.precision, precision) != ("fp32", "fp16"):
        stored = model.precision.upper()
        raise DeviceError(f"the {stored} model in {model.path} cannot run in {precision.upper()}")


def graph_in(model: Model, precision: str) -> bytes:
    check_precision(model, precision)
    return model.graph if precision == model.precision else to_fp16(model.graph)


def to_fp16(graph: bytes) -> bytes:
    """A strongly typed graph: FP16 from input to output, with casts around what stays FP32.

    What depends on the signal becomes FP16. What depends only on weights and shapes stays FP32
    up to the point where it meets the signal, and constants are stored in the type that is used.
    """
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph), strict_mode=True)
    body = model.graph
    values = [*body.input, *body.value_info, *body.output]
    constants = {tensor.name: tensor for tensor in body.initializer}
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    floats = {name for name, kind in types.items() if kind == TensorProto.FLOAT}
    from_signal = {value.name for value in body.input}
    half = set(from_signal)
    nodes: list[Any] = []
    converted: set[str] = set()

    def as_type(name: str, want_half: bool) -> str:
        if name not in floats or (name in half) == want_half:
            return name
        twin = f"{name}.{'fp16' if want_half else 'fp32'}"
        if twin not in converted and name in constants:
            array = numpy_helper.to_array(constants[name]).clip(-FP16_MAX, FP16_MAX)
            body.initializer.append(numpy_helper.from_array(array.astype(np.float16), twin))
        elif twin not in converted:
            kind = TensorProto.FLOAT16 if want_half else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [name], [twin], to=kind))
        converted.add(twin)
        return twin

    for node in body.node:
        carries_signal = any(name in from_signal for name in node.input)
        want_half = carries_signal and node.op_type not in FP32_OPS
        if node.op_type != "Shape":
            node.input[:] = [as_type(name, want_half) for name in node.input]
        outputs = floats.intersection(node.output)
        from_signal.update(outputs if carries_signal else ())
        half.update(outputs if want_half else ())
        nodes.append(node)
    (output,) = body.output
    if output.name not in half:
        last = next(node for node in nodes if output.name in node.output)
        last.output[0] = f"{output.name}.fp32"
        nodes.append(helper.make_node("Cast", last.output, [output.name], to=TensorProto.FLOAT16))
    for value in (*body.input, output):
        value.type.tensor_type.elem_type = TensorProto.FLOAT16
    used = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in body.initializer if tensor.name in used]
    model.graph.CopyFrom(helper.make_graph(nodes, body.name, body.input, body.output, weights))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
