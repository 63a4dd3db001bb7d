"""Dynamic and lightweight convolution, computed as a banded unfold-matmul."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .config import BAND_FRAMES, NetworkConfig


def plain_convolution(values: Tensor, taps: Tensor) -> Tensor:
    """The definition: the oracle for `banded_convolution`, and the benchmarks' baseline.

    `values` is [batch, frames, channels] and `taps` is [batch, frames, heads, size].
    """
    batch, frames, heads, size = taps.shape
    unfolded = functional.pad(values, (0, 0, size // 2, size // 2)).unfold(1, size, 1)
    mixed = unfolded.reshape(batch, frames, heads, -1, size) @ taps.unsqueeze(-1)
    return mixed.reshape(values.shape)


def summed_convolution(values: Tensor, taps: Tensor) -> Tensor:
    """`plain_convolution` as a sum of shifted products, for a compiler to fuse."""
    batch, frames, heads, size = taps.shape
    padded = functional.pad(values, (0, 0, size // 2, size // 2)).reshape(
        batch, frames + size - 1, heads, -1
    )
    total = padded[:, :frames] * taps[..., :1]
    for tap in range(1, size):
        total = total + padded[:, tap : tap + frames] * taps[..., tap : tap + 1]
    return total.reshape(values.shape)


def banded_convolution(values: Tensor, taps: Tensor) -> Tensor:
    """`plain_convolution` as one matrix product for each head and block of frames."""
    # Plain integers, so that an exported graph holds constants and no arithmetic on shapes.
    channels, heads, size = map(int, (values.shape[2], *taps.shape[2:]))
    batch = values.shape[0]
    reach = BAND_FRAMES + size - 1

    # Rows one longer than `reach`, read back at `reach`, each start one column further right.
    rows = taps.reshape(-1, BAND_FRAMES, heads, size).transpose(1, 2)
    rows = functional.pad(rows, (0, BAND_FRAMES)).reshape(-1, heads, BAND_FRAMES * (reach + 1))
    band = rows[..., : BAND_FRAMES * reach].reshape(-1, heads, BAND_FRAMES, reach)

    # Each block with its neighbours, from shifted views: cheaper to run and train than a gather.
    pieces = -(-reach // BAND_FRAMES)
    spare = (pieces - 1) * BAND_FRAMES
    padded = functional.pad(values, (0, 0, size // 2, spare - size // 2))
    blocks = padded.reshape(batch, -1, BAND_FRAMES, channels)
    shifted = [
        blocks[:, piece : piece + 1 - pieces or None, : reach - piece * BAND_FRAMES]
        for piece in range(pieces)
    ]
    unfolded = torch.cat(shifted, dim=2).reshape(-1, reach, heads, channels // heads)
    return (band @ unfolded.transpose(1, 2)).transpose(1, 2).reshape(batch, -1, channels)


class ConvolutionBranch(nn.Module):
    """The short-range half of a block."""

    def __init__(self, config: NetworkConfig, size: int) -> None:
        super().__init__()
        channels = config.width // 2
        self.tap_shape = (config.convolution_heads, size)
        self.tap_softmax = config.tap_softmax
        self.convolve = banded_convolution
        self.value = nn.Linear(channels, channels)
        self.gate = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)
        self.taps: nn.Linear | nn.Parameter
        if config.convolution == "dynamic":
            self.taps = nn.Linear(
                channels, config.convolution_heads * size, bias=not config.tap_softmax
            )
        else:
            self.taps = nn.Parameter(torch.randn(self.tap_shape) / size)

    def forward(self, features: Tensor, batch: int) -> Tensor:
        channels = self.value.in_features
        rows = self.value(features) * torch.sigmoid(self.gate(features))
        values = rows.reshape(batch, -1, channels)
        if isinstance(self.taps, nn.Linear):
            taps = self.taps(rows).reshape(batch, -1, *self.tap_shape)
        else:
            taps = self.taps.to(values.dtype).expand(*values.shape[:2], -1, -1)
        mixed = self.convolve(values, taps.softmax(-1) if self.tap_softmax else taps)
        return self.output(mixed.reshape(-1, channels))


def depthwise_convolution(values: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    """Convolve each channel of [batch, frames, channels] with its column of `taps`."""
    size, channels = map(int, taps.shape)
    # As an image, because only then do the runtimes use their channels-last kernels.
    image = values.unsqueeze(1).permute(0, 3, 1, 2)
    image = functional.conv2d(image, taps.T[:, None, None], bias, 1, (0, size // 2), 1, channels)
    return image.permute(0, 2, 3, 1).squeeze(1)


class DepthwiseConvolution(nn.Module):
    """The static convolution inside the FFN."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.empty(size, channels).uniform_(-1, 1) * size**-0.5)
        self.bias = nn.Parameter(torch.zeros(channels))
        self.convolve = depthwise_convolution

    def forward(self, values: Tensor) -> Tensor:
        return self.convolve(values, self.taps, self.bias)
