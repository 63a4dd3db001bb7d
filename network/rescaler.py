"""Corrects a short read's scaling, whose quantiles depend on the few bases that it has."""

import torch
from torch import Tensor, nn

PATCH_SAMPLES, PATCH_STRIDE = 16, 8
HIDDEN, CLUES = 32, 8
PRIOR_PATCHES = 10
"""Patches without a clue that every read is taken to have, so that few say little."""
MAX_CORRECTION = 0.5


class Rescaler(nn.Module):
    """Scaled signal [reads, samples] in; [reads, 2] out, a shift and the log of a scale.

    A pore allows only certain steps between levels, whatever the sequence, so each patch of a
    few bases holds a clue to how the signal is scaled.
    """

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv1d(1, HIDDEN, PATCH_SAMPLES, PATCH_STRIDE)
        self.hidden = nn.Sequential(
            nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU()
        )
        self.clues = nn.Linear(HIDDEN, 1 + CLUES)
        self.pooled = nn.Sequential(nn.Linear(1 + CLUES, HIDDEN), nn.SiLU())
        self.head = nn.Linear(HIDDEN, 2)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, signal: Tensor) -> Tensor:
        found = self.clues(self.hidden(self.patches(signal[:, None]).transpose(1, 2)))
        weights, clues = found[..., :1].sigmoid(), found[..., 1:]
        total = weights.sum(1) + PRIOR_PATCHES
        pooled = torch.cat([(weights * clues).sum(1) / total, (total / 100).log()], 1)
        return MAX_CORRECTION * torch.tanh(self.head(self.pooled(pooled)) / 5)
