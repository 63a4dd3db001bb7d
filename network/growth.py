"""Makes a trained network larger without changing what it calls."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from .config import NetworkConfig
from .model import Network

_OUTPUTS = ("attention.output.", "convolution.output.", "ffn.4.")


def grown_weights(network: Network, config: NetworkConfig) -> dict[str, Tensor]:
    """Weights for `config`, which may add blocks, widen kernels and lengthen the CRF history."""
    old, blocks = network.config, len(network.config.kernels)
    widening = [new - size for size, new in zip(old.kernels, config.kernels, strict=False)]
    if (
        replace(config, kernels=old.kernels, history=old.history, dropout=old.dropout) != old
        or len(config.kernels) < blocks
        or min(widening) < 0
        or config.history < old.history
    ):
        raise ValueError(
            "a trained network can only gain blocks, kernel taps and CRF history, or change dropout"
        )
    if any(widening) and (old.tap_softmax or old.convolution != "dynamic"):
        raise ValueError("only dynamic kernels without a softmax can be widened")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        weights = Network(config).state_dict()
    # A new block adds nothing until its output layers have learned to.
    for name, tensor in weights.items():
        if any(output in name for output in _OUTPUTS):
            tensor.zero_()
    for name, tensor in network.state_dict().items():
        if name.startswith("head.") and old.head == "crf":
            # The oldest base is a state's least significant digit.
            tensor = tensor.repeat_interleave(4 ** (config.history - old.history), 0)
        elif ".convolution.taps." in name and (extra := widening[int(name.split(".")[1])] // 2):
            taps = tensor.unflatten(0, (old.convolution_heads, -1)).movedim(1, -1)
            tensor = functional.pad(taps, (extra, extra)).movedim(-1, 1).flatten(0, 1)
        weights[name] = tensor
    return weights
