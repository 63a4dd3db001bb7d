"""An LSTM network on one short window, in NumPy. The INT8 kernel is fitted and held to this, as
importing what runs the graph would add a second to every start."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .layers import GATES, Activation, Layers, Weights

Values = NDArray[np.floating]


def _sigmoid(values: Values) -> Values:
    return (1 + np.tanh(values / 2)) / 2


def _activated(values: Values, activation: Activation) -> Values:
    if activation.function:
        values = values * _sigmoid(values) if activation.function == "swish" else np.tanh(values)
    return (values * activation.gain).clip(activation.low, activation.high)


def by_tap(values: Values) -> Values:
    """From [rows, channels, taps] to [rows, taps * channels]."""
    return np.ascontiguousarray(values.transpose(0, 2, 1)).reshape(len(values), -1)


def convolved(layers: Layers, weights: Weights, signal: Values) -> tuple[Values, Values]:
    """The features, [frames, size]; and what the last convolution would read at a stride of 1."""
    values = columns = signal[:, None]
    for number, layer in enumerate(layers.convolutions):
        padded = np.pad(values, ((layer.taps // 2,) * 2, (0, 0)))
        columns = by_tap(sliding_window_view(padded, layer.taps, axis=0))
        sums = columns[:: layer.stride] @ by_tap(weights[f"conv{number}.weight"]).T
        values = _activated(sums + weights[f"conv{number}.bias"], layer.activation)
    return values, columns


def scores_of(layers: Layers, weights: Weights, signal: NDArray[np.float32]) -> NDArray[np.float32]:
    """[frames, moves]"""
    values = convolved(layers, weights, signal)[0]
    for number, backwards in enumerate(layers.backwards):
        gates = values @ weights[f"lstm{number}.inputs"].T + weights[f"lstm{number}.bias"]
        output = cell = np.zeros(layers.size, np.float32)
        for frame in range(len(values))[:: -1 if backwards else 1]:
            sums = (gates[frame] + weights[f"lstm{number}.feedback"] @ output).reshape(GATES, -1)
            opened = _sigmoid(sums)
            cell = opened[1] * cell + opened[0] * np.tanh(sums[2])
            values[frame] = output = opened[3] * np.tanh(cell)
    scores = _activated(values @ weights["head.weight"].T + weights["head.bias"], layers.head)
    if layers.stay_score is not None:
        scores = np.pad(scores, ((0, 0), (layers.states, 0)), constant_values=layers.stay_score)
    return scores.astype(np.float32)
