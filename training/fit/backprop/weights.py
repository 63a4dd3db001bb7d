"""The network's parameters as the layers take them.

Norms are folded into the products that follow them, and products of one input are joined. All
that is done in PyTorch, which can therefore take the gradients back to the parameters.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ....network import Network
from ....network.model import STEM_CHANNELS, Block

WIDE = 16
"""The kernel's sizes are multiples of this."""

Weights = dict[str, Tensor]
"""A matrix is [outputs, inputs], and `NAME.bias` goes with it."""


def _product(name: str, weight: Tensor, bias: Tensor | None = None) -> Weights:
    spare = -len(weight) % WIDE
    weights = {name: functional.pad(weight, (0, 0, 0, spare))}
    return weights if bias is None else weights | {f"{name}.bias": functional.pad(bias, (0, spare))}


def _after_norm(
    name: str, norm: nn.LayerNorm, channels: slice, weight: Tensor, bias: Tensor | float | None
) -> Weights:
    shifted = weight @ norm.bias[channels] + (0 if bias is None else bias)
    return _product(name, weight * norm.weight[channels], shifted)


def _block(block: Block) -> Weights:
    attention, convolution, half = block.attention, block.convolution, block.width // 2
    norm, first, depthwise, _, second = block.ffn
    assert isinstance(norm, nn.LayerNorm) and isinstance(convolution.taps, nn.Linear)
    queries = attention.query.weight * (half // attention.heads) ** -0.5
    projections = torch.cat([queries, attention.key.weight, attention.value.weight])
    halves = convolution.value, convolution.gate
    gated = torch.cat([half.weight for half in halves]), torch.cat([half.bias for half in halves])
    return {
        **_after_norm("projections", block.norm, slice(half), projections, None),
        "position.bias": attention.position_bias(),
        **_product("attended", attention.output.weight),
        **_after_norm("gated", block.norm, slice(half, None), *gated),
        **_product("taps", convolution.taps.weight, convolution.taps.bias),
        **_product("convolved", convolution.output.weight, convolution.output.bias),
        **_after_norm("first", norm, slice(None), first.get_parameter("weight"), None),
        "depthwise.taps": depthwise.get_parameter("taps"),
        "depthwise.bias": depthwise.get_parameter("bias"),
        **_product("second", second.get_parameter("weight"), second.get_parameter("bias")),
    }


def _stem(network: Network) -> Weights:
    """Both convolutions as products with a frame's samples and their neighbours."""
    stride, parameters = network.config.stride, dict(network.stem.named_parameters())
    taps = parameters["0.weight"].reshape(STEM_CHANNELS, -1)
    spare = -(stride + taps.shape[1] - 1) % WIDE + stride - 1
    band = torch.cat([functional.pad(taps, (sample, spare - sample)) for sample in range(stride)])
    framing = parameters["2.weight"][:, :, 0].transpose(1, 2).flatten(1)
    return {
        **_product("samples", band, parameters["0.bias"].repeat(stride)),
        **_product("frames", framing, parameters["2.bias"]),
    }


def layer_weights(network: Network) -> list[Weights]:
    """For the stem, each block, and the head."""
    head = _after_norm("head", network.norm, slice(None), network.head.weight, network.head.bias)
    blocks = [_block(block) for block in network.blocks if isinstance(block, Block)]
    return [_stem(network), *blocks, head]
