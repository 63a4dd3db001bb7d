"""A model's graph as the GPU's runtimes get it. It needs `onnx`, but not torch.

The stored graph is laid out for ONNX Runtime on a CPU. Each change here is made only where the
graph has the pattern that it looks for, so a graph from elsewhere passes through as it is.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ..models.description import Model
from .precision import to_fp16

FRAMES_AND_HEADS = [0, 2, 1, 3]


def gpu_graph(model: Model, precision: str) -> tuple[bytes, float]:
    """The graph, whose output is [windows * frames, scores], and the scale of the last tanh if
    that has been left to our kernel, or else 0."""
    span = model.network.get("span") or model.frames
    halve = precision != model.precision
    return _prepared(model.graph, model.window, span, model.scores_per_frame, halve)


@lru_cache(1)
def _prepared(
    stored: bytes, window: int, span: int, columns: int, halve: bool
) -> tuple[bytes, float]:
    model = onnx.load_from_string(stored)
    graph = _Graph(model.graph)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = window
    tanh_scale = _end_with_rows(graph, columns)
    for node in graph.nodes:
        if node.op_type == "Softmax":
            _put_blocks_before_heads(graph, node, span)
    graph.store()
    changed = model.SerializeToString()
    return to_fp16(changed) if halve else changed, tanh_scale


class _Graph:
    """Finds what makes and uses a value, and gives a value a new maker."""

    def __init__(self, body: Any) -> None:
        self.body, self.nodes = body, list(body.node)
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._users = {name: node for node in self.nodes for name in node.input}
        self._constants = {tensor.name: tensor for tensor in body.initializer}
        self._replaced: dict[str, list[Any]] = {}

    def makers(self, name: str, *kinds: str) -> list[Any]:
        """The nodes of these kinds that lead to a value by their first inputs, or else none."""
        nodes = []
        for kind in kinds:
            if name not in self._makers or self._makers[name].op_type != kind:
                return []
            nodes.append(self._makers[name])
            name = nodes[-1].input[0]
        return nodes

    def users(self, name: str, *kinds: str) -> list[Any]:
        """Likewise, those that follow from it."""
        nodes = []
        for kind in kinds:
            if name not in self._users or self._users[name].op_type != kind:
                return []
            nodes.append(self._users[name])
            name = nodes[-1].output[0]
        return nodes

    def constant(self, name: str) -> NDArray[Any]:
        """Empty if it is not one."""
        tensor = self._constants.get(name)
        return np.empty(0) if tensor is None else numpy_helper.to_array(tensor)

    def add_constant(self, values: Any) -> str:
        name = f"gpu.constant.{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def remake(self, node: Any, source: str, *steps: tuple[Any, ...]) -> None:
        """Makes the node's output from `source` instead. A step is an operator and its further
        inputs, which are names or constants; or Transpose and its order."""
        nodes = self._replaced[node.output[0]] = []
        for number, (kind, *more) in enumerate(steps, 1):
            output = node.output[0] if number == len(steps) else f"{node.output[0]}.{number}"
            order: dict[str, Any] = {"perm": more.pop()} if kind == "Transpose" else {}
            names = [each if isinstance(each, str) else self.add_constant(each) for each in more]
            nodes.append(helper.make_node(kind, [source, *names], [output], output, **order))
            source = output

    def append(self, output: str, source: str, step: tuple[Any, ...]) -> None:
        """Gives the name of the graph's output to one more step."""
        former = f"{output}.former"
        self._makers[output].output[0] = former
        self.nodes.append(last := helper.make_node("Identity", [former], [output]))
        self.remake(last, former if source == output else source, step)

    def store(self) -> None:
        """Writes the changes back, less whatever they have left unused."""
        body, kept = self.body, []
        used = {value.name for value in body.output}
        for node in reversed(self.nodes):
            for each in reversed(self._replaced.get(node.output[0], [node])):
                if not used.isdisjoint(each.output):
                    kept.append(each)
                    used.update(each.input)
        weights = [tensor for name, tensor in self._constants.items() if name in used]
        body.CopyFrom(helper.make_graph(kept[::-1], body.name, body.input, body.output, weights))


def _end_with_rows(graph: _Graph, columns: int) -> float:
    """TensorRT fuses the last bias into its product only if nothing follows, not even a reshape."""
    (output,) = graph.body.output
    source, scale = output.name, 0.0
    if nodes := graph.makers(source, "Mul", "Tanh"):
        factor = graph.constant(nodes[0].input[1])
        if factor.size == 1 and factor.any():
            source, scale = nodes[1].input[0], factor.item()
    rows = ("Reshape", [-1, columns])
    if nodes := graph.makers(source, "Reshape", "Gemm"):
        source, rows = nodes[0].input[0], ("Identity",)
    graph.append(output.name, source, rows)
    output.CopyFrom(
        helper.make_tensor_value_info(
            output.name, output.type.tensor_type.elem_type, ["rows", columns]
        )
    )
    return scale


def _put_blocks_before_heads(graph: _Graph, softmax: Any, span: int) -> None:
    """TensorRT's fused attention reads [blocks, heads, frames, channels] in place, but has to
    copy each operand that has its heads first."""
    scaled = graph.makers(softmax.input[0], "Add", "Mul", "MatMul") or graph.makers(
        softmax.input[0], "Mul", "MatMul"
    )
    mixing = graph.users(softmax.output[0], "MatMul", "Reshape", "Transpose")
    if not (scaled and mixing):
        return
    query, key = scaled[-1].input
    projections = [
        graph.makers(query, "Reshape", "MatMul"),
        graph.makers(key, "Transpose", "Reshape", "MatMul")[1:],
        graph.makers(mixing[0].input[1], "Reshape", "MatMul"),
    ]
    if not all(nodes and graph.constant(nodes[1].input[1]).ndim == 3 for nodes in projections):
        return
    for reshape, product in projections:
        heads, channels, width = (weights := graph.constant(product.input[1])).shape
        graph.remake(
            reshape,
            product.input[0],
            ("MatMul", weights.transpose(1, 0, 2).reshape(channels, -1)),
            ("Reshape", [-1, span, heads, width]),
            ("Transpose", FRAMES_AND_HEADS),
        )
    if (add := scaled[0]).op_type == "Add":
        graph.remake(add, add.input[0], ("Add", graph.constant(add.input[1]).swapaxes(0, 1)))
    graph.remake(mixing[2], mixing[0].output[0], ("Transpose", FRAMES_AND_HEADS))
