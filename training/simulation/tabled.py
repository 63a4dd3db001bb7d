"""Signal from levels, with noise and dwell by rule."""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Generator, Tensor
from torch.nn import functional

from ..data.sampling import BAND, CONTEXT, Excerpts
from .base import Simulator, Tables
from .signal_model import MARGIN, QUANTILES, SignalModel, TabledTexture

SLIP_SAMPLES = 16
"""Noise smoothed over this many samples sets the slips, which then last about three."""


class TabledSimulator(Simulator):
    def __init__(self, model: SignalModel, texture: TabledTexture, device: torch.device) -> None:
        super().__init__(model, device)
        self._spread = spread = texture.spread
        self._log_noise = Tables(texture.log_noise, device)
        self._log_dwell = Tables(texture.log_dwell, device)
        self._dwell_quantiles = torch.from_numpy(texture.dwell_quantiles).to(device)
        self._slip_filter = torch.hann_window(SLIP_SAMPLES, device=device)
        self._slip_threshold = NormalDist().inv_cdf(max(spread.flicker, 1e-9))
        self._noise_filter = spread.noise_correlation ** torch.arange(7.0, -1, -1, device=device)
        self._response = torch.tensor(spread.response, device=device)[None, None]

    def _normal(self, random: Generator, *shape: int) -> Tensor:
        return torch.randn(shape, generator=random, device=self._device)

    def _bounds(self, bases: Tensor, random: Generator) -> Tensor:
        """Where each base starts, in samples, and where the last one ends."""
        speed = self._spread.read_speed * self._normal(random, len(bases), 1)
        picks = torch.randint(QUANTILES, bases.shape, generator=random, device=self._device)
        dwells = (self._log_dwell(bases) + speed).exp() * self._dwell_quantiles[picks]
        return functional.pad(dwells.double().cumsum(1), (1, 0))

    def _signal(self, bases: Tensor, starts: Tensor, samples: int, random: Generator) -> Tensor:
        spread, reads = self._spread, len(bases)
        roughness = (spread.read_noise * self._normal(random, reads, 1)).exp()
        log_noise = self._log_noise(bases)
        # A context that is noisy within a level also varies more from one visit to the next.
        jitter = spread.level * roughness * (log_noise - log_noise.mean(1, keepdim=True)).exp()
        levels = self._level(bases) + jitter * self._normal(random, *bases.shape)
        noise = roughness * (log_noise + spread.noise * self._normal(random, *bases.shape)).exp()
        # A sample is the mean current over its interval, wherever in it a step falls.
        times = torch.arange(samples + 1, device=self._device, dtype=starts.dtype).repeat(reads, 1)
        base = (torch.searchsorted(starts, times, right=True) - 1).clamp(min=0)
        charge = functional.pad((levels[:, :-1] * starts.diff()).cumsum(1), (1, 0))
        charge = charge.gather(1, base) + (times - starts.gather(1, base)) * levels.gather(1, base)
        reach = self._response.shape[2] // 2
        base = base[:, 1:]
        slipped = self._coloured(random, reads, samples, self._slip_filter) < self._slip_threshold
        back = levels.gather(1, (base - 1).clamp(min=0)) - levels.gather(1, base)
        steps = functional.pad(
            (charge.diff().float() + slipped * back)[:, None], (reach, reach), "replicate"
        )
        hiss = self._coloured(random, reads, samples, self._noise_filter) * noise.gather(1, base)
        return functional.conv1d(steps, self._response)[:, 0] + hiss

    def _coloured(self, random: Generator, reads: int, samples: int, taps: Tensor) -> Tensor:
        white = self._normal(random, reads, 1, samples + len(taps) - 1)
        return functional.conv1d(white, (taps / taps.norm())[None, None])[:, 0]

    def excerpts(self, windows: int, samples: int, bases: int, random: Generator) -> Excerpts:
        sequence = self.random_bases(windows, MARGIN + max(bases, samples // 3) + MARGIN, random)
        starts = self._bounds(sequence, random)[:, :-1]
        before = starts[:, MARGIN + BAND - 1 : MARGIN + BAND + 1]
        share = torch.rand(windows, generator=random, device=self._device, dtype=starts.dtype)
        starts = starts - before[:, 0].lerp(before[:, 1], share)[:, None]
        return Excerpts(
            self._signal(sequence, starts, samples, random),
            sequence[:, MARGIN - CONTEXT : MARGIN + bases],
            starts[:, MARGIN : MARGIN + bases].float(),
        )

    def signals(self, sequences: Sequence[Tensor], random: Generator) -> list[Tensor]:
        results = []
        for bases in sequences:
            bounds = self._bounds(bases[None], random)
            samples = int(bounds[0, -1]) + 1
            results.append(self._signal(bases[None], bounds[:, :-1], samples, random)[0])
        return results
