"""Each layer is a generator: it yields its output, is sent that output's gradient, adds to its
weights' gradients, and yields its input's. So a backward pass stands under its forward pass."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ....ext import convolution
from ....ext.backprop import kernel
from ....network import NetworkConfig
from ....network.model import CRF_SCORE_LIMIT, NORM_EPSILON, STEM_CHANNELS, STEM_TAPS
from .weights import Weights

Floats = NDArray[np.float32]
Pass = Generator[Floats, Floats]


class Prepared:
    """One layer's weights for one step, with each matrix rounded both ways round."""

    def __init__(self, weights: Weights) -> None:
        self.arrays = {name: value.detach().contiguous().numpy() for name, value in weights.items()}
        self.codes = {
            name: (kernel.encode(np.ascontiguousarray(array.T)), kernel.encode(array))
            for name, array in self.arrays.items()
            if "." not in name
        }


@dataclass
class Layer:
    """A layer's weights, and the gradients that one thread has summed for them."""

    weights: Prepared
    gradients: dict[str, Floats]

    @classmethod
    def of(cls, weights: Prepared) -> "Layer":
        gradients = {}
        for name, array in weights.arrays.items():
            gradients[name] = kernel.empty(1, array.size).reshape(array.shape)
            gradients[name].fill(0)
        return cls(weights, gradients)

    def product(
        self, name: str, inputs: Floats, out: Floats | None = None, add: bool = False
    ) -> "_Product":
        return _Product(self, name, inputs, out, add)


class _Product:
    def __init__(
        self, layer: Layer, name: str, inputs: Floats, out: Floats | None, add: bool
    ) -> None:
        arrays, (forward, self._backward) = layer.weights.arrays, layer.weights.codes[name]
        self._gradients = layer.gradients[name], layer.gradients.get(f"{name}.bias")
        self._shape = inputs.shape
        self.out = kernel.empty(len(inputs), len(arrays[name])) if out is None else out
        self._inputs = kernel.multiply(inputs, forward, arrays.get(f"{name}.bias"), self.out, add)

    def backward(self, gradient: Floats, out: Floats | None = None, add: bool = False) -> Floats:
        out = kernel.empty(*self._shape) if out is None else out
        codes = kernel.multiply(gradient, self._backward, None, out, add)
        matrix, bias = self._gradients
        kernel.add_outer_products(codes, self._inputs, matrix)
        if bias is not None:
            kernel.add_rows(gradient, bias)
        return out


def _overlapping(values: Floats, rows: int, step: int, width: int) -> Floats:
    return as_strided(values, (rows, width), (step * values.itemsize, values.itemsize))


def stem(layer: Layer, config: NetworkConfig, signal: Floats) -> Pass:
    stride, frames = config.stride, len(signal) // config.stride
    reach, width = layer.weights.arrays["samples"].shape[1], stride * STEM_CHANNELS
    padded = np.pad(signal, (STEM_TAPS // 2, reach))
    samples = layer.product("samples", _overlapping(padded, frames, stride, reach))
    # A frame reads the channels of the frame before it, its own, and one more sample's.
    channels = np.pad(kernel.silu(samples.out), ((1, 1), (0, 0)))
    view = frames, width, 2 * width + STEM_CHANNELS
    framed = layer.product("frames", _overlapping(channels, *view))
    gradient = yield kernel.silu(framed.out)

    channels.fill(0)
    framed.backward(gradient * framed.out, _overlapping(channels, *view), add=True)
    yield samples.backward(channels[1:-1] * samples.out)


def _attention(layer: Layer, normed: Floats, stream: Floats, shift: int, out: Floats) -> Pass:
    frames, channels = normed.shape
    inside = slice(shift, shift + frames)
    projected = kernel.empty(frames + 2 * shift, 3 * channels)
    projected[:shift] = projected[inside.stop :] = 0
    projections = layer.product("projections", normed, projected[inside])
    mixed, shares = kernel.attend(projected, layer.weights.arrays["position.bias"])
    attended = layer.product("attended", mixed[inside], stream, add=True)
    gradient = yield stream

    mixed[:shift] = mixed[inside.stop :] = 0
    attended.backward(gradient, mixed[inside])
    gradient = kernel.attend_backward(mixed, projected, shares, layer.gradients["position.bias"])
    yield projections.backward(gradient[inside], out)


def _convolution(
    layer: Layer, normed: Floats, stream: Floats, heads: int, size: int, out: Floats
) -> Pass:
    frames = len(normed)
    gated = layer.product("gated", normed)
    values = kernel.gate(gated.out)
    predicted = layer.product("taps", values)
    taps = predicted.out[:, : heads * size].copy().reshape(1, frames, heads, size)
    mixed = convolution.dynamic(values[None], taps, False)[0]
    convolved = layer.product("convolved", mixed, stream, add=True)
    gradient = yield stream

    gradient = convolved.backward(gradient)[None]
    tap_gradient = convolution.dynamic_tap_gradient(values[None], gradient, heads, size)
    predicted.out[:, : heads * size] = tap_gradient.reshape(frames, -1)
    predicted.out[:, heads * size :] = 0
    gradient = convolution.dynamic(gradient, taps, True)[0]
    predicted.backward(predicted.out, gradient, add=True)
    slopes = gated.out.reshape(frames, 2, -1)
    slopes *= gradient[:, None]
    yield gated.backward(gated.out, out)


def mixing(layer: Layer, config: NetworkConfig, index: int, stream: Floats) -> Pass:
    """The first part of a block. Like the second, it adds to `stream` and its gradient in place."""
    normed, gains = kernel.normalise(stream, NORM_EPSILON)
    far, near = np.s_[:, : config.width // 2], np.s_[:, config.width // 2 :]
    inner, shift = kernel.empty(*normed.shape), index % 2 * config.span // 2
    taps = config.convolution_heads, config.kernels[index]
    attention = _attention(layer, normed[far], stream[far], shift, inner[far])
    local = _convolution(layer, normed[near], stream[near], *taps, inner[near])
    next(attention)
    next(local)
    gradient = yield stream

    attention.send(gradient[far])
    local.send(gradient[near])
    kernel.add_norm_gradient(inner, normed, gains, gradient)
    yield gradient


def feed_forward(layer: Layer, stream: Floats) -> Pass:
    taps, bias = layer.weights.arrays["depthwise.taps"], layer.weights.arrays["depthwise.bias"]
    normed, gains = kernel.normalise(stream, NORM_EPSILON)
    first = layer.product("first", normed)
    slopes = convolution.depthwise(first.out[None], taps)[0]
    slopes += bias
    second = layer.product("second", kernel.silu(slopes), stream, add=True)
    gradient = yield stream

    slopes *= second.backward(gradient)
    kernel.add_rows(slopes, layer.gradients["depthwise.bias"])
    tap_gradient = convolution.depthwise_tap_gradient(first.out[None], slopes[None], len(taps))
    layer.gradients["depthwise.taps"] += tap_gradient
    hidden = convolution.depthwise(slopes[None], taps[::-1].copy())[0]
    kernel.add_norm_gradient(first.backward(hidden), normed, gains, gradient)
    yield gradient


def head(layer: Layer, stream: Floats) -> Pass:
    normed, gains = kernel.normalise(stream, NORM_EPSILON)
    slopes = layer.product("head", normed).out
    gradient = yield kernel.scaled_tanh(slopes, CRF_SCORE_LIMIT)

    sums = layer.gradients["head"], layer.gradients["head.bias"]
    gradient = kernel.sparse_backward(gradient, slopes, normed, layer.weights.arrays["head"], *sums)
    stream.fill(0)
    kernel.add_norm_gradient(gradient, normed, gains, stream)
    yield stream
