"""Cython convolutions as PyTorch operators: PyTorch's own take half of a CPU training step."""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from ...ext import convolution
from ...network import Network
from ...network.convolution import ConvolutionBranch, DepthwiseConvolution


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@custom_op("catcaller::dynamic", mutates_args=())
def _dynamic(values: Tensor, taps: Tensor, transposed: bool) -> Tensor:
    return torch.from_numpy(convolution.dynamic(*_arrays(values, taps), transposed=transposed))


@custom_op("catcaller::dynamic_tap_gradient", mutates_args=())
def _dynamic_tap_gradient(values: Tensor, gradient: Tensor, heads: int, size: int) -> Tensor:
    arrays = _arrays(values, gradient)
    return torch.from_numpy(convolution.dynamic_tap_gradient(*arrays, heads=heads, size=size))


@custom_op("catcaller::depthwise", mutates_args=())
def _depthwise(values: Tensor, taps: Tensor) -> Tensor:
    return torch.from_numpy(convolution.depthwise(*_arrays(values, taps)))


@custom_op("catcaller::depthwise_tap_gradient", mutates_args=())
def _depthwise_tap_gradient(values: Tensor, gradient: Tensor, size: int) -> Tensor:
    arrays = _arrays(values, gradient)
    return torch.from_numpy(convolution.depthwise_tap_gradient(*arrays, size=size))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _dynamic_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
    values, taps = ctx.saved_tensors
    tap_gradient = _dynamic_tap_gradient(values, gradient, *taps.shape[2:])
    return _dynamic(gradient, taps, True), tap_gradient, None


def _depthwise_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    values, taps = ctx.saved_tensors
    return _depthwise(gradient, taps.flip(0)), _depthwise_tap_gradient(values, gradient, len(taps))


_dynamic.register_fake(lambda values, taps, transposed: values.new_empty(values.shape))
_depthwise.register_fake(lambda values, taps: values.new_empty(values.shape))
_dynamic_tap_gradient.register_fake(
    lambda values, gradient, heads, size: values.new_empty(*values.shape[:2], heads, size)
)
_depthwise_tap_gradient.register_fake(
    lambda values, gradient, size: values.new_empty(size, values.shape[2])
)
_dynamic.register_autograd(_dynamic_backward, setup_context=_save)
_depthwise.register_autograd(_depthwise_backward, setup_context=_save)


def dynamic_convolution(values: Tensor, taps: Tensor) -> Tensor:
    return _dynamic(values.float(), taps.float(), False)


def depthwise_convolution(values: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    return _depthwise(values.float(), taps) + bias


def use_cpu_kernels(network: Network) -> None:
    """Swap the kernels in, where the network's widths suit them."""
    if network.config.width % (16 * network.config.convolution_heads):
        return
    for module in network.modules():
        if isinstance(module, ConvolutionBranch):
            module.convolve = dynamic_convolution
        elif isinstance(module, DepthwiseConvolution):
            module.convolve = depthwise_convolution
