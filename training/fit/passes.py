"""Takes a batch forward and back through the network, in the quickest way that the device has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...ext.cpu import instruction_sets
from ...network import Network, NetworkConfig
from .cpu_kernels import use_cpu_kernels
from .losses import BatchLoss
from .optimisers import mixed_precision
from .recipe import Recipe

CPU_SAMPLES_A_PASS = 20_480
"""A CPU takes a batch in parts of about this size, whose activations stay in its cache."""

Passes = Callable[[Tensor, BatchLoss, float], Tensor]
"""For windows of signal, their loss and its weight: adds to the parameters' gradients, and gives
each window's loss."""


class AutogradPasses:
    def __init__(
        self, network: Network, recipe: Recipe, device: torch.device, scaler: torch.GradScaler
    ) -> None:
        self._scaler, self._mixed = scaler, mixed_precision(device, recipe.precision == "mixed")
        self._size = recipe.batch
        if device.type == "cpu":
            self._size = max(CPU_SAMPLES_A_PASS // recipe.window, 1)
        self._forward: Callable[[Tensor], Tensor] = network
        if recipe.compile:
            options: dict[str, Any] = {"cpp.use_decompose_tanh": True}
            self._forward = torch.compile(network, dynamic=False, options=options)

    def __call__(self, signal: Tensor, loss: BatchLoss, weight: float) -> Tensor:
        losses = []
        for first in range(0, len(signal), self._size):
            windows = slice(first, first + self._size)
            with self._mixed:
                scores = self._forward(signal[windows])
            found = loss(scores, windows)
            self._scaler.scale(found.sum() * weight).backward()
            losses.append(found.detach())
        return torch.cat(losses)


def has_written_passes(config: NetworkConfig) -> bool:
    """Whether the network is of the family of `fast` and `hac`, and the CPU has AVX2."""
    return (
        (config.stem, config.convolution, config.head) == ("strided", "dynamic", "crf")
        and bool(config.span and config.ffn_kernel)
        and not (config.tap_softmax or config.dropout)
        and config.width % (32 * config.attention_heads) == 0
        and config.width % (16 * config.convolution_heads) == 0
        and "avx2" in instruction_sets()
    )


def choose_passes(
    network: Network, recipe: Recipe, device: torch.device, scaler: torch.GradScaler
) -> Passes:
    if device.type == "cpu":
        use_cpu_kernels(network)
        # PyTorch has AMX's matrix units to multiply on, and our passes do not.
        lacks_amx = not torch.cpu._is_amx_tile_supported()
        if recipe.precision == "mixed" and lacks_amx and has_written_passes(recipe.network):
            from .backprop.passes import WrittenPasses  # Its kernel is built on x86-64 only.

            return WrittenPasses(network)
    return AutogradPasses(network, recipe, device, scaler)
