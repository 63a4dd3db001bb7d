"""The convolution-augmented transformer."""

import torch
from torch import Tensor, nn

from .attention import AttentionBranch, sinusoidal_positions
from .config import NetworkConfig
from .convolution import ConvolutionBranch, DepthwiseConvolution

CRF_SCORE_LIMIT = 5.0
NORM_EPSILON = 1e-6
STEM_CHANNELS, STEM_TAPS = 16, 5


def _stem(config: NetworkConfig) -> nn.Sequential:
    width, stride = config.width, config.stride
    if config.stem == "paper":
        layers: list[nn.Module] = []
        for inputs, outputs in ((1, width // 2), (width // 2, width)):
            convolution = nn.Conv2d(inputs, outputs, (1, 3), (1, 2), (0, 1), bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)
    return nn.Sequential(
        nn.Conv2d(1, STEM_CHANNELS, (1, STEM_TAPS), padding=(0, STEM_TAPS // 2)),
        nn.SiLU(),
        nn.Conv2d(STEM_CHANNELS, width, (1, 2 * stride + 1), (1, stride), (0, stride)),
        nn.SiLU(),
    )


class Block(nn.Module):
    """Long-short range attention, then a flat feed-forward network, on [rows, width]."""

    def __init__(self, config: NetworkConfig, index: int) -> None:
        super().__init__()
        self.width = width = config.width
        self.norm = nn.LayerNorm(width, NORM_EPSILON)
        self.attention = AttentionBranch(config, shifted=index % 2 == 1)
        self.convolution = ConvolutionBranch(config, config.kernels[index])
        self.ffn = nn.ModuleList(
            [
                nn.LayerNorm(width, NORM_EPSILON),
                nn.Linear(width, width, bias=not config.ffn_kernel),
                DepthwiseConvolution(width, config.ffn_kernel)
                if config.ffn_kernel
                else nn.Identity(),
                nn.SiLU() if config.ffn_kernel else nn.ReLU(),
                nn.Linear(width, width),
            ]
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, features: Tensor, batch: int) -> Tensor:
        far, near = self.norm(features).split(self.attention.query.in_features, dim=1)
        mixed = torch.cat([self.attention(far, batch), self.convolution(near, batch)], dim=1)
        features = features + self.dropout(mixed)
        norm, first, depthwise, activation, second = self.ffn
        hidden = activation(depthwise(first(norm(features)).reshape(batch, -1, self.width)))
        return features + self.dropout(second(hidden.reshape(-1, self.width)))


class Network(nn.Module):
    """Scaled signal [batch, samples] in, scores [batch, frames, scores_per_frame] out.

    A CTC head gives the log-probabilities of blank, A, C, G, T. A CRF head gives log-weights
    laid out as [move, state]: move 0 stays and moves 1-4 emit A, C, G, T. A state is the last
    `history` bases as a base-4 number whose most significant digit is the newest base.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.stem = _stem(config)
        self.blocks = nn.ModuleList(Block(config, i) for i in range(len(config.kernels)))
        self.norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.head = nn.Linear(config.width, config.scores_per_frame)
        if config.head == "crf":
            with torch.no_grad():
                self.head.weight /= CRF_SCORE_LIMIT
                self.head.bias.zero_()

    def forward(self, signal: Tensor) -> Tensor:
        features = self.stem(signal[:, None, None]).permute(0, 2, 3, 1).squeeze(1)
        if not self.config.span:
            features = features + sinusoidal_positions(features)
        # With a row for each frame of the batch, a runtime adds each bias within its product.
        batch, features = signal.shape[0], features.reshape(-1, self.config.width)
        for block in self.blocks:
            features = block(features, batch)
        scores = self.head(self.norm(features)).reshape(batch, -1, self.config.scores_per_frame)
        if self.config.head == "crf":
            return CRF_SCORE_LIMIT * torch.tanh(scores.to(signal.dtype))
        return scores.to(signal.dtype).log_softmax(-1)
