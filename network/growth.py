"""Makes a trained network larger, so that it starts from what it has learned."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from .config import NetworkConfig
from .model import Network

_OUTPUTS = ("attention.output.", "convolution.output.", "ffn.4.")
_WHOLE_STREAM = ("stem.2.", "norm.", "ffn.0.", "ffn.4.")
"""Layers with a row for each channel of the features that pass from block to block."""


def _check_growth(old: NetworkConfig, new: NetworkConfig) -> None:
    sizes = ("width", "attention_heads", "convolution_heads", "history")
    free = {name: getattr(old, name) for name in (*sizes, "kernels", "dropout")}
    widening = [size - before for before, size in zip(old.kernels, new.kernels, strict=False)]
    if (
        replace(new, **free) != old
        or any(getattr(new, name) < getattr(old, name) for name in sizes)
        or len(new.kernels) < len(old.kernels)
        or min(widening) < 0
    ):
        raise ValueError(
            "a trained network can only gain width, blocks, kernel taps and CRF history, "
            "or change dropout"
        )
    if any(getattr(new, name) * old.width != getattr(old, name) * new.width for name in sizes[1:3]):
        raise ValueError("a trained network's head counts must grow in proportion to its width")
    if new.width > old.width and (old.stem == "paper" or not old.span):
        raise ValueError("only a network with the strided stem and a span can gain width")
    if any(widening) and (old.tap_softmax or old.convolution != "dynamic"):
        raise ValueError("only dynamic kernels without a softmax can be widened")


def _in_halves(tensor: Tensor, size: int) -> Tensor:
    """Rows repeated up to `size`, each branch's half from its own."""
    halves = tensor.unflatten(0, (2, -1))
    return halves[:, torch.arange(size // 2) % halves.shape[1]].flatten(0, 1)


def _widened(name: str, trained: Tensor, fresh: Tensor) -> Tensor:
    """New channels between blocks repeat old ones, which keeps the norms' statistics. New
    channels inside a block start at random. No old channel reads a new one yet."""
    if name.endswith("ffn.2.taps"):
        return torch.cat([trained, fresh[:, trained.shape[1] :]], 1)
    if trained.ndim == 2:
        parts = 2 if "ffn.1." in name or name.startswith("head.") else 1
        extra = (fresh.shape[1] - trained.shape[1]) // parts
        trained = functional.pad(trained.unflatten(1, (parts, -1)), (0, extra)).flatten(1)
    if any(layer in name for layer in _WHOLE_STREAM):
        return _in_halves(trained, len(fresh))
    if any(layer in name for layer in _OUTPUTS):
        return trained[torch.arange(len(fresh)) % len(trained)]
    return torch.cat([trained, fresh[len(trained) :]])


def grown_weights(network: Network, config: NetworkConfig) -> dict[str, Tensor]:
    """Weights for the larger `config`. They call as `network` does: exactly if the width is a
    whole multiple of its own, and nearly otherwise."""
    old = network.config
    _check_growth(old, config)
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
        elif ".convolution.taps." in name:
            block = int(name.split(".")[1])
            extra = (config.kernels[block] - old.kernels[block]) // 2
            taps = tensor.unflatten(0, (old.convolution_heads, -1)).movedim(1, -1)
            tensor = functional.pad(taps, (extra, extra)).movedim(-1, 1).flatten(0, 1)
        wider = config.width > old.width
        weights[name] = _widened(name, tensor, weights[name]) if wider else tensor
    return weights
