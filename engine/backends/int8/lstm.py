"""Turns an LSTM network's weights into what `ext/fused/lstm.pxi` runs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...models.ont.forward import by_tap, convolved
from ...models.ont.layers import Activation, Layers, Weights
from .layout import TILE, steps_signal
from .weights import QUAD, Array, Matrix, pack_matrix

FUNCTIONS = (None, "swish", "tanh")


@dataclass(frozen=True)
class PackedConvolution:
    inputs: int
    outputs: int
    taps: int
    stride: int
    weights: Array
    bias: NDArray[np.float32]
    activation: dict[str, float]


@dataclass(frozen=True)
class PackedRecurrence:
    inputs: Matrix
    feedback: Matrix
    backwards: bool


@dataclass(frozen=True)
class PackedLstm:
    convolutions: list[PackedConvolution]
    strided: Matrix
    """The last convolution, which alone is large enough to gain by INT8."""
    recurrences: list[PackedRecurrence]
    head: Matrix
    head_activation: dict[str, float]
    stay_weight: float
    stride: int
    states: int
    margin: int
    """As far as a tile of any convolution reads or writes beyond a window's ends."""


def fits_kernel(layers: Layers) -> bool:
    sizes = [layer.outputs for layer in layers.convolutions]
    return len(sizes) > 1 and not any(size % QUAD for size in sizes)


def _packed_activation(activation: Activation) -> dict[str, float]:
    return {**vars(activation), "function": FUNCTIONS.index(activation.function)}


def pack_lstm(layers: Layers, weights: Weights, kernel: Any) -> PackedLstm:
    convolutions = [
        PackedConvolution(
            layer.inputs,
            layer.outputs,
            layer.taps,
            layer.stride,
            by_tap(weights[f"conv{number}.weight"]),
            np.repeat(weights[f"conv{number}.bias"], TILE),
            _packed_activation(layer.activation),
        )
        for number, layer in enumerate(layers.convolutions)
    ]
    last, columns = convolutions[-1], convolved(layers, weights, steps_signal())[1]
    recurrences = [
        PackedRecurrence(
            pack_matrix(weights[f"lstm{number}.inputs"], weights[f"lstm{number}.bias"], kernel),
            pack_matrix(weights[f"lstm{number}.feedback"], 0, kernel),
            backwards,
        )
        for number, backwards in enumerate(layers.backwards)
    ]
    return PackedLstm(
        convolutions,
        pack_matrix(last.weights, last.bias[::TILE], kernel, columns),
        recurrences,
        pack_matrix(weights["head.weight"], weights["head.bias"], kernel),
        _packed_activation(layers.head),
        math.exp(layers.stay_score or 0),
        layers.stride,
        layers.states,
        max(TILE * layer.stride + layer.taps for layer in convolutions),
    )
