"""Turns a model's weights into what `ext/fused/network.pxi` runs.

Norms' gains fold into the products that follow them. Each half of the features, and each head, is
padded with zeros to a multiple of four channels, so that any width runs.
"""

from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .weights import QUAD, Array, Matrix, pack_matrix

TILE = 16
STEM_CHANNELS, STEM_TAPS = 16, 5
UNSEEN = -1e30
"""The bias of a key in another block than the query's."""


@dataclass(frozen=True)
class PackedBlock:
    query_key_value: Matrix
    attention_output: Matrix
    value_gate: Matrix
    taps: Matrix
    convolution_output: Matrix
    first: Matrix
    second: Matrix
    kernel: int
    keys: NDArray[np.int32]
    bias: NDArray[np.float32]
    depthwise: NDArray[np.float32]


@dataclass(frozen=True)
class PackedNetwork:
    shape: dict[str, float]
    stem: NDArray[np.float32]
    strided: Matrix
    blocks: list[PackedBlock]
    head: Matrix
    most_channels: int
    """Of any step's result."""


def _whole_quads(channels: int) -> int:
    return -(-channels // QUAD) * QUAD


def _padded(values: Array, groups: int, axis: int = 0) -> Array:
    """Pads each of the equal groups of channels along `axis` to whole quads."""
    size = values.shape[axis] // groups
    ends = np.repeat(size * np.arange(1, groups + 1), _whole_quads(size) - size)
    return np.insert(values, ends, 0, axis) if len(ends) else values


def steps_signal() -> Array:
    """Noisy levels, roughly like any pore's. Python promises to keep this generator's numbers."""
    draw, level, samples = Random(0).random, 0.0, []
    for _ in range(2000):
        level = 2.4 * (draw() - draw()) if draw() < 0.11 else level
        samples.append(level + 0.5 * (draw() - draw()))
    return np.array(samples)


def attention_tables(relative_bias: Array, span: int, shift: int) -> tuple[Array, Array]:
    """For each tile until the pattern repeats: where its keys begin and how many there are, and
    their bias, [heads, 2 * span, TILE]. A tile that lies in two blocks gets the keys of both."""
    starts = np.arange(0, span, TILE)[:, None, None]
    queries = starts + np.arange(TILE)
    blocks = (queries + shift) // span
    first, count = blocks[..., :1] * span - shift, (np.ptp(blocks, axis=2) + 1) * span
    keys = first + np.arange(2 * span)[:, None]
    bias = relative_bias[:, np.clip(keys - queries + span - 1, 0, 2 * span - 2)]
    bias = np.where((keys + shift) // span == blocks, bias, UNSEEN).transpose(1, 0, 2, 3)
    table = np.concatenate([(first - starts)[:, 0], count], axis=1)
    return table.astype(np.int32), np.ascontiguousarray(bias, np.float32)


class _Packer:
    def __init__(self, network: dict[str, Any], weights: dict[str, Array], kernel: Any) -> None:
        self.network, self.weights, self.kernel = network, weights, kernel
        self.width: int = network["width"]
        self.half = self.width // 2

    def tensor(self, name: str, *shape: int) -> Array:
        values = self.weights.get(name)
        if values is None or values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"{name} is missing, misshapen or not finite")
        return values.astype(np.float32, copy=False)

    def linear(self, name: str, outputs: int, inputs: int, biased: bool = True) -> Array:
        """[outputs, inputs + 1], with the bias last."""
        bias = self.tensor(f"{name}.bias", outputs) if biased else np.zeros(outputs, np.float32)
        return np.column_stack([self.tensor(f"{name}.weight", outputs, inputs), bias])

    def after_norm(self, linear: Array, name: str, channels: slice = slice(None)) -> Array:
        gain, shift = (
            self.tensor(f"{name}.{part}", self.width)[channels] for part in ("weight", "bias")
        )
        weights, bias = linear[:, :-1], linear[:, -1]
        # Not by BLAS, whose sums differ between machines.
        return np.column_stack([weights * gain, bias + (weights * shift).sum(1)])

    def matrix(self, linear: Array, output_groups: int, input_groups: int) -> Matrix:
        linear = _padded(linear, output_groups)
        return pack_matrix(_padded(linear[:, :-1], input_groups, 1), linear[:, -1], self.kernel)

    def stem(self) -> tuple[Array, Matrix]:
        taps = 2 * self.network["stride"] + 1
        first = self.tensor("stem.0.weight", STEM_CHANNELS, 1, 1, STEM_TAPS)
        bias = self.tensor("stem.0.bias", STEM_CHANNELS)
        second = self.tensor("stem.2.weight", self.width, STEM_CHANNELS, 1, taps)
        by_sample = second[:, :, 0].transpose(0, 2, 1).reshape(self.width, -1)
        # The second layer takes small differences of inputs that are much alike. Rounded one by
        # one, its weights would do as much harm as all the network's others.
        sums = sliding_window_view(steps_signal(), STEM_TAPS) @ first[:, 0, 0].T + bias
        silu = sums * (1 + np.tanh(sums / 2)) / 2
        inputs = (
            sliding_window_view(silu, taps, 0).transpose(0, 2, 1).reshape(-1, by_sample.shape[1])
        )
        second_bias = _padded(self.tensor("stem.2.bias", self.width), 2)
        strided = pack_matrix(_padded(by_sample, 2), second_bias, self.kernel, inputs)
        return np.concatenate([first.ravel(), np.repeat(bias, TILE)]), strided

    def attention(self, name: str, number: int) -> dict[str, Any]:
        half, heads, span = self.half, self.network["attention_heads"], self.network["span"]
        query, key, value, output = (
            self.linear(f"{name}.attention.{part}", half, half, biased=False)
            for part in ("query", "key", "value", "output")
        )
        joined = np.concatenate([query * (half // heads) ** -0.5, key, value])
        relative = self.tensor(f"{name}.attention.relative_bias", heads, 2 * span - 1)
        keys, bias = attention_tables(relative, span, number % 2 * span // 2)
        return {
            "query_key_value": self.matrix(
                self.after_norm(joined, f"{name}.norm", slice(half)), 3 * heads, 1
            ),
            "attention_output": self.matrix(output, 1, heads),
            "keys": keys,
            "bias": bias,
        }

    def convolution(self, name: str, size: int) -> dict[str, Any]:
        half, heads = self.half, self.network["convolution_heads"]
        value, gate, output = (
            self.linear(f"{name}.convolution.{part}", half, half)
            for part in ("value", "gate", "output")
        )
        joined = self.after_norm(np.concatenate([value, gate]), f"{name}.norm", slice(half, None))
        if self.network["convolution"] == "dynamic":
            biased = not self.network["tap_softmax"]
            taps = self.linear(f"{name}.convolution.taps", heads * size, half, biased)
        else:
            fixed = self.tensor(f"{name}.convolution.taps", heads, size)
            taps = np.column_stack([np.zeros((heads * size, half)), fixed.ravel()])
        return {
            "value_gate": self.matrix(joined, 2 * heads, 1),
            "taps": self.matrix(taps, 1, heads),
            "convolution_output": self.matrix(output, 1, heads),
            "kernel": size,
        }

    def feed_forward(self, name: str) -> dict[str, Any]:
        width, size = self.width, self.network["ffn_kernel"]
        first = self.linear(f"{name}.ffn.1", width, width, biased=not size)
        depthwise = np.zeros((1 + size, width), np.float32)
        if size:
            depthwise[0] = self.tensor(f"{name}.ffn.2.bias", width)
            depthwise[1:] = self.tensor(f"{name}.ffn.2.taps", size, width)
        return {
            "first": self.matrix(self.after_norm(first, f"{name}.ffn.0"), 1, 2),
            "second": self.matrix(self.linear(f"{name}.ffn.4", width, width), 2, 1),
            "depthwise": _padded(depthwise, 1, 1),
        }


def _check_shape(network: dict[str, Any]) -> None:
    """What the tensors' own shapes do not prove, and the kernel relies on to stay in its memory."""
    width, heads = network["width"], (network["attention_heads"], network["convolution_heads"])
    if (
        min(width, *heads, network["stride"], network["span"]) <= 0
        or network["span"] % TILE
        or any(width % (2 * count) for count in heads)
        or not all(size % 2 for size in (*network["kernels"], network["ffn_kernel"] or 1))
        or not 2 <= network["history"] <= 5
    ):
        raise ValueError("model.toml describes a network that cannot be built")


def pack_network(network: dict[str, Any], weights: dict[str, Array], kernel: Any) -> PackedNetwork:
    """`network` is the table of that name in `model.toml`."""
    _check_shape(network)
    packer = _Packer(network, weights, kernel)
    stem, strided = packer.stem()
    blocks = [
        PackedBlock(
            **packer.attention(f"blocks.{number}", number),
            **packer.convolution(f"blocks.{number}", size),
            **packer.feed_forward(f"blocks.{number}"),
        )
        for number, size in enumerate(network["kernels"])
    ]
    scores = 5 * 4 ** network["history"] if network["head"] == "crf" else 5
    head = packer.matrix(
        packer.after_norm(packer.linear("head", scores, packer.width), "norm"), 1, 2
    )
    reaches = [1]
    for block in blocks:
        first, count = block.keys.T
        reaches += [block.kernel // 2, -int(first.min()), int((first + count).max()) - TILE]
    shape = {
        **{
            name: network[name] for name in ("stride", "width", "span", "ffn_kernel", "tap_softmax")
        },
        "half": _whole_quads(packer.half),
        "scores": scores,
        "reach": -(-max(reaches) // TILE),
        "ffn_reach": -(-(network["ffn_kernel"] // 2) // TILE),
        "crf": network["head"] == "crf",
    }
    for branch in ("attention", "convolution"):
        heads = shape[f"{branch}_heads"] = network[f"{branch}_heads"]
        shape[f"{branch}_channels"] = _whole_quads(packer.half // heads)
    matrices = [strided, head]
    matrices += [part for block in blocks for part in vars(block).values() if type(part) is Matrix]
    sizes = [max(len(matrix.terms), QUAD * matrix.quads) for matrix in matrices]
    return PackedNetwork(shape, stem, strided, blocks, head, max(*sizes, 2 * network["span"]))
