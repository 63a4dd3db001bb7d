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

    def forward(self, features: Tensor) -> Tensor:
        batch, frames, _ = features.shape
        channels = self.query.in_features
        if self.shift:
            features = functional.pad(features, (0, 0, self.shift, self.shift))
        head_width = channels // self.heads
        query, key, value = (
            projection(features)
            .reshape(-1, self.span or frames, self.heads, head_width)
            .transpose(1, 2)
            for projection in (self.query, self.key, self.value)
        )
        if features.is_cuda and not self.span:
            # On a CPU this fused kernel is several times slower, with heads so narrow.
            mixed = functional.scaled_dot_product_attention(query, key, value)
        else:
            affinity = query @ key.transpose(2, 3) * head_width**-0.5
            if self.span:
                position = torch.arange(self.span, device=features.device)
                bias = self.relative_bias[:, position - position[:, None] + self.span - 1]
                affinity = affinity + bias.to(query.dtype)
            mixed = affinity.softmax(-1) @ value
        mixed = mixed.transpose(1, 2).reshape(batch, -1, channels)
        return self.output(mixed[:, self.shift : -self.shift] if self.shift else mixed)


def sinusoidal_positions(features: Tensor) -> Tensor:
    """[frames, channels] for features of [batch, frames, channels]; sine on even channels."""
    _, frames, channels = features.shape
    rates = 10000 ** (-torch.arange(0, channels, 2, device=features.device) / channels)
    angles = torch.arange(frames, device=features.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1).to(features.dtype)
