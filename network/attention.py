"""Self-attention over a whole window, or inside blocks of frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .config import NetworkConfig


class AttentionBranch(nn.Module):
    """The long-range half of a block. `shifted` moves the block boundaries by half a span."""

    def __init__(self, config: NetworkConfig, shifted: bool) -> None:
        super().__init__()
        channels = config.width // 2
        self.heads = config.attention_heads
        self.span = config.span
        self.shift = config.span // 2 if shifted else 0
        self.query = nn.Linear(channels, channels, bias=False)
        self.key = nn.Linear(channels, channels, bias=False)
        self.value = nn.Linear(channels, channels, bias=False)
        self.output = nn.Linear(channels, channels, bias=False)
        if self.span:
            # Heads start out favouring near frames, each with its own reach.
            distance = torch.arange(1 - self.span, self.span).abs()
            slopes = 0.5 ** torch.arange(1, self.heads + 1)
            self.relative_bias = nn.Parameter(-slopes[:, None] * distance)

    def position_bias(self) -> Tensor:
        """[heads, span, span]: what each frame of a block adds to its affinity for each other."""
        position = torch.arange(self.span, device=self.relative_bias.device)
        return self.relative_bias[:, position - position[:, None] + self.span - 1]

    def forward(self, features: Tensor, batch: int) -> Tensor:
        channels = self.query.in_features
        head_width = channels // self.heads
        features = features.reshape(batch, -1, channels)
        if self.shift:
            features = functional.pad(features, (0, 0, self.shift, self.shift))
        shape = (
            (self.heads, -1, self.span, head_width)
            if self.span
            else (self.heads, batch, -1, head_width)
        )
        # A product for each head leaves [heads, blocks, frames, channels], with no transpose.
        rows = features.reshape(-1, channels)
        query, key, value = (
            (
                rows @ projection.weight.reshape(self.heads, head_width, channels).transpose(1, 2)
            ).reshape(shape)
            for projection in (self.query, self.key, self.value)
        )
        if features.is_cuda and not self.span:
            # On a CPU this fused kernel is several times slower, with heads so narrow.
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            affinity = query @ key.transpose(2, 3) * head_width**-0.5
            if self.span:
                affinity = affinity + self.position_bias()[:, None].to(query.dtype)
            mixed = affinity.softmax(-1) @ value
        mixed = (
            mixed.reshape(self.heads, -1, head_width).transpose(0, 1).reshape(batch, -1, channels)
        )
        mixed = mixed[:, self.shift : -self.shift] if self.shift else mixed
        return self.output(mixed.reshape(-1, channels))


def sinusoidal_positions(features: Tensor) -> Tensor:
    """[frames, channels] for features of [batch, frames, channels]; sine on even channels."""
    _, frames, channels = features.shape
    rates = 10000 ** (-torch.arange(0, channels, 2, device=features.device) / channels)
    angles = torch.arange(frames, device=features.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).to(features.dtype)
