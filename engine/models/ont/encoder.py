"""From the layers that a configuration lists to our description of them, and to their weights."""

import math
import re
from dataclasses import replace

import numpy as np

from .config import MAX_STRIDE, Clamp, Conv, Head, Layer, Linear, Lstm
from .layers import GATES, Activation, Convolution, Layers, Weights, head_order, score_limit

MAX_PARAMETERS = 100_000_000
"""Twice those of ONT's largest LSTM."""
MAX_STEM_CHANNELS = 128
ORDER = r"(convolution (clamp )?)+permute (lstm )+(linear )?linearcrfencoder (clamp )?"

Shapes = dict[str, tuple[int, ...]]


def numbered(listed: list[Layer]) -> list[tuple[int, Layer]]:
    """As Dorado's files count them."""
    return list(enumerate(layer for layer in listed if not isinstance(layer, Clamp)))


def tensor_shapes(listed: list[Layer]) -> Shapes:
    """By Dorado's names, in PyTorch's order. It includes a bias that is not stated."""
    shapes: Shapes = {}
    for number, layer in numbered(listed):
        match layer:
            case Conv():
                own = {"conv.weight": (layer.size, layer.insize, layer.winlen)}
                # Folding a norm in gives a bias to a convolution that had none.
                own |= {"conv.bias": (layer.size,)} if layer.bias or layer.norm else {}
            case Lstm():
                rows = GATES * layer.size
                own = {
                    "rnn.weight_ih_l0": (rows, layer.insize),
                    "rnn.weight_hh_l0": (rows, layer.size),
                }
                own |= {"rnn.bias_ih_l0": (rows,), "rnn.bias_hh_l0": (rows,)} if layer.bias else {}
            case Linear():
                own = {"linear.weight": (layer.out_features, layer.in_features)}
                own |= {"linear.bias": (layer.out_features,)} if layer.bias is not False else {}
            case Head():
                rows = 4**layer.state_len * (4 + (layer.blank_score is None))
                own = {"linear.weight": (rows, layer.insize)}
                own |= {"linear.bias": (rows,)} if layer.bias else {}
            case _:
                own = {}
        shapes |= {f"{number}.{name}": shape for name, shape in own.items()}
    return shapes


def optional_tensors(listed: list[Layer]) -> set[str]:
    unstated = (n for n, each in numbered(listed) if isinstance(each, Linear) and each.bias is None)
    return {f"{number}.linear.bias" for number in unstated}


def describe_layers(listed: list[Layer]) -> Layers:
    """Raises a ValueError of one line."""
    if not re.fullmatch(ORDER, "".join(f"{layer.type} " for layer in listed)):
        raise ValueError("its layers are not convolutions, then LSTMs, then a CRF's head")
    convolutions, backwards, width, found = [], [], 1, None
    for layer, following in zip(listed, [*listed[1:], None], strict=True):
        low, high = -math.inf, math.inf
        if isinstance(following, Clamp):
            low, high = following.min, following.max
        fits = low < high
        match layer:
            case Conv():
                fits &= layer.insize == width and layer.winlen == 2 * layer.padding + 1
                activation, width = Activation(layer.activation, 1.0, low, high), layer.size
                convolutions.append(
                    Convolution(layer.insize, width, layer.winlen, layer.stride, activation)
                )
            case Lstm():
                fits &= layer.insize == layer.size == width
                backwards.append(layer.reverse)
            case Linear():
                fits, width = layer.in_features == width, layer.out_features
            case Head():
                limit = score_limit(layer.state_len)
                head = Activation(layer.activation, layer.scale, low, high)
                head = replace(head, low=max(low, -limit), high=min(high, limit))
                fits = layer.insize == width and head.low < head.high
                fits &= abs(layer.blank_score or 0) <= limit
                found = Layers(
                    tuple(convolutions), tuple(backwards), layer.state_len, head, layer.blank_score
                )
        if not fits:
            raise ValueError(f"the sizes or limits of a {layer.type} layer do not fit the others")
    assert found
    if (count := sum(map(math.prod, tensor_shapes(listed).values()))) > MAX_PARAMETERS:
        raise ValueError(f"it has {count:,} parameters, and the limit is {MAX_PARAMETERS:,}")
    if found.stride > MAX_STRIDE or max(each.inputs for each in convolutions) > MAX_STEM_CHANNELS:
        raise ValueError(
            f"its convolutions pass a stride of {MAX_STRIDE} or {MAX_STEM_CHANNELS} inputs"
        )
    return found


def arrange_weights(listed: list[Layer], tensors: Weights) -> Weights:
    """From Dorado's names to those of `Layers`. A bottleneck is multiplied into the head."""
    weights: Weights = {}
    convolutions = lstms = 0
    bottleneck = None
    for number, layer in numbered(listed):
        own = {
            name.rpartition(".")[2]: values
            for name, values in tensors.items()
            if name.startswith(f"{number}.")
        }
        if isinstance(layer, Lstm):
            zeros = np.zeros(GATES * layer.size, np.float32)
            weights[f"lstm{lstms}.inputs"] = own["weight_ih_l0"]
            weights[f"lstm{lstms}.feedback"] = own["weight_hh_l0"]
            bias = own.get("bias_ih_l0", zeros) + own.get("bias_hh_l0", zeros)
            weights[f"lstm{lstms}.bias"] = bias
            lstms += 1
        elif own:
            weight = own["weight"]
            bias = own.get("bias", np.zeros(len(weight), np.float32))
            if isinstance(layer, Conv):
                weights |= {f"conv{convolutions}.weight": weight, f"conv{convolutions}.bias": bias}
                convolutions += 1
            elif isinstance(layer, Head):
                if bottleneck:  # In FP64, so that machines round alike.
                    wide = weight.astype(np.float64)
                    weight, bias = wide @ bottleneck[0], wide @ bottleneck[1] + bias
                order = head_order(layer.state_len, layer.blank_score is None)
                weights["head.weight"] = weight[order].astype(np.float32, copy=False)
                weights["head.bias"] = bias[order].astype(np.float32, copy=False)
            else:
                bottleneck = weight, bias
    return weights
