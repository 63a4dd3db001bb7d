"""A small recurrent network that draws a pore's current sample by sample, given the sequence.

It learns the joint chance of the samples and of the steps from base to base. So dwell, noise,
transitions and slips need no model each, and whatever bias the re-squiggle has cancels out.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor, nn
from torch.nn import functional

from ...engine.models.signal_rules import SIGNAL_LIMIT
from ..data.labels import MAX_DWELL

BEHIND, AHEAD = 10, 18
"""The bases that matter to one base's signal. The motor grips a dozen bases ahead."""
LEVEL_REACH = 3
CONTEXT_WIDTH, RUN_WIDTH, HIDDEN = 24, 8, 64
STEP_FEATURES = 8
COMPONENTS = 4
"""Gaussians for the next sample: this many that stay on the base, and as many that step on."""
TYPICAL_NOISE = 0.2
TYPICAL_MANNER = (0.15, 10.0)
"""The step from one sample to the next, and the samples of a base."""


class SignalNetwork(nn.Module):
    def __init__(self, runs: int) -> None:
        super().__init__()
        self.run = nn.Embedding(runs, RUN_WIDTH)
        inputs = 4 * (BEHIND + AHEAD + 1) + 2 * LEVEL_REACH + 1 + RUN_WIDTH + 2
        self.encoder = nn.Sequential(
            nn.Linear(inputs, 3 * HIDDEN),
            nn.SiLU(),
            nn.Linear(3 * HIDDEN, 3 * HIDDEN),
            nn.SiLU(),
            nn.Linear(3 * HIDDEN, 1 + CONTEXT_WIDTH),
        )
        self.memory = nn.LSTM(CONTEXT_WIDTH + STEP_FEATURES, HIDDEN, batch_first=True)
        self.mixer = nn.Linear(HIDDEN + CONTEXT_WIDTH + STEP_FEATURES, HIDDEN)
        self.head = nn.Linear(HIDDEN + STEP_FEATURES, 3 * 2 * COMPONENTS)

    def encode(self, bases: Tensor, levels: Tensor, styles: NDArray[Any]) -> Tensor:
        """For [reads, count] bases and their tabled levels, what each base's samples depend on:
        the level before it, its own and the next, then a context."""
        count = bases.shape[1]
        runs = torch.tensor(styles["run"].tolist(), device=bases.device)
        manner = levels.new_tensor(styles[["log_noise", "log_dwell"]].tolist())
        manner = (manner - manner.new_tensor(TYPICAL_MANNER).log()) / 0.2
        letters = functional.one_hot(bases, 4).to(levels.dtype).flatten(1) - 0.25
        letters = functional.pad(letters, (4 * BEHIND, 4 * AHEAD))
        nearby = functional.pad(levels, (LEVEL_REACH, LEVEL_REACH))
        features = [
            letters.unfold(1, 4 * (BEHIND + AHEAD + 1), 4),
            nearby.unfold(1, 2 * LEVEL_REACH + 1, 1),
            torch.cat([self.run(runs), manner], 1)[:, None].expand(-1, count, -1),
        ]
        encoded = self.encoder(torch.cat(features, 2))
        levels = functional.pad(levels + TYPICAL_NOISE * encoded[..., 0], (1, 1), "replicate")
        return torch.cat([levels.unfold(1, 3, 1), encoded[..., 1:]], 2)

    @staticmethod
    def _inputs(encoded: Tensor, sample: Tensor, previous: Tensor, age: Tensor) -> Tensor:
        """`sample` is number `age` of its base, counted from 1."""
        offsets = torch.cat([sample - encoded[..., :3], sample - previous], -1)
        sharp = (offsets[..., 1:2] / TYPICAL_NOISE).tanh()
        timing = [age == 1, age == 2, age.log() - 1.5]
        return torch.cat([encoded[..., 3:], 2 * offsets, sharp, *timing], -1)

    def _mixture(
        self, encoded: Tensor, inputs: Tensor, remembered: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The next sample's log-weights, means and log-deviations."""
        mixed = functional.silu(self.mixer(torch.cat([remembered, inputs], -1)))
        outputs = self.head(torch.cat([mixed, inputs[..., CONTEXT_WIDTH:]], -1))
        weights, shifts, spreads = outputs.float().chunk(3, -1)
        means = encoded[..., 1:3].repeat_interleave(COMPONENTS, -1) + 2 * TYPICAL_NOISE * shifts
        return weights.log_softmax(-1), means, 2 * (spreads / 2).tanh() + math.log(TYPICAL_NOISE)

    def loss(self, encoded: Tensor, signal: Tensor, base: Tensor, age: Tensor) -> Tensor:
        """In nats a sample, for [reads, samples]. `base` is each sample's place in `encoded`."""
        rows = torch.arange(len(base), device=base.device)[:, None] * encoded.shape[1]
        here = functional.embedding(base[:, 1:-1] + rows, encoded.flatten(0, 1))
        signal, age = signal[..., None], age[..., None]
        inputs = self._inputs(here, signal[:, 1:-1], signal[:, :-2], age[:, 1:-1])
        weights, means, log_spreads = self._mixture(here, inputs, self.memory(inputs)[0])
        errors = ((signal[:, 2:] - means) * (-log_spreads).exp()).square()
        stay, step = (weights - log_spreads - errors / 2).chunk(2, 2)
        chosen = torch.where(age[:, 2:] == 1, step, stay)
        return math.log(2 * math.pi) / 2 - chosen.logsumexp(2).mean()

    @torch.no_grad()
    def draw(self, encoded: Tensor, random: Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Without end, each read's next sample and its base, which counts on past the last."""
        reads, count, _ = encoded.shape
        device, flat = encoded.device, encoded.flatten(0, 1)
        rows = torch.arange(reads, device=device) * count
        base, age = torch.zeros_like(rows), torch.ones(reads, 1, device=device)
        sample = previous = encoded[:, 0, 1:2]
        state = [encoded.new_zeros(reads, HIDDEN)] * 2
        while True:
            yield sample[:, 0], base
            here = flat.index_select(0, rows + base.clamp(max=count - 1))
            inputs = self._inputs(here, sample, previous, age)
            # The module would lay its weights out afresh for each sample.
            state = torch.lstm_cell(inputs, state, *self.memory.parameters())
            weights, means, log_spreads = self._mixture(here, inputs, state[0])
            pick = torch.rand(reads, 1, generator=random, device=device)
            component = (weights.exp().cumsum(1)[:, :-1] < pick).sum(1, keepdim=True)
            noise = torch.randn(reads, 1, generator=random, device=device)
            drawn = means.gather(1, component) + log_spreads.gather(1, component).exp() * noise
            previous, sample = sample, drawn.clamp(-SIGNAL_LIMIT, SIGNAL_LIMIT)
            stepped = (component >= COMPONENTS) | (age >= MAX_DWELL)
            base, age = base + stepped[:, 0], torch.where(stepped, 1, age + 1)
