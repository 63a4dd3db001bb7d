"""Draws signal from a signal model, in tensor operations that run on any device."""

from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from .sampling import BAND, CONTEXT, Excerpts
from .signal_model import MARGIN, QUANTILES, SEQUENCE_ORDER, TERMS, Floats, SignalModel

POOL_CHAINS, POOL_LENGTH = 2000, 2000
SLIP_SAMPLES = 16
"""Noise smoothed over this many samples sets the slips, which then last about three."""


def _sequence_pool(next_base: Floats) -> NDArray[np.uint8]:
    """A chain cannot be drawn in parallel along its length, so windows are cut from this."""
    random = np.random.default_rng(0)
    thresholds, genome = next_base.cumsum(2)[..., :3], np.arange(POOL_CHAINS) % len(next_base)
    pool, context = np.empty((POOL_LENGTH, POOL_CHAINS), np.uint8), np.zeros(POOL_CHAINS, int)
    for bases in pool:
        bases[:] = (random.random((POOL_CHAINS, 1)) > thresholds[genome, context]).sum(1)
        context = (4 * context + bases) % 4**SEQUENCE_ORDER
    return pool.T.ravel()


class Simulator:
    def __init__(self, model: SignalModel, device: torch.device) -> None:
        self._spread, self._device = model.spread, device
        self._terms = {
            name: [
                (term, torch.from_numpy(term.values).to(device)) for term in getattr(model, name)
            ]
            for name in TERMS
        }
        self._dwell_quantiles = torch.from_numpy(model.dwell_quantiles).to(device)
        self._slip_filter = torch.hann_window(SLIP_SAMPLES, device=device)
        self._slip_threshold = NormalDist().inv_cdf(max(model.spread.flicker, 1e-9))
        self._noise_filter = model.spread.noise_correlation ** torch.arange(
            7.0, -1, -1, device=device
        )
        self._response = torch.tensor(model.spread.response, device=device)[None, None]
        self._pool = torch.from_numpy(_sequence_pool(model.next_base)).to(device)

    def _sum(self, name: str, bases: Tensor) -> Tensor:
        padded, count = functional.pad(bases, (MARGIN, MARGIN)), bases.shape[1]
        total = torch.zeros(bases.shape, device=self._device)
        for term, values in self._terms[name]:
            kmers = padded[:, MARGIN + term.first :].unfold(1, term.size, 1)[:, :count]
            total += values[
                (kmers * 4 ** torch.arange(term.size - 1, -1, -1, device=self._device)).sum(2)
            ]
        return total

    def _normal(self, random: Generator, *shape: int) -> Tensor:
        return torch.randn(shape, generator=random, device=self._device)

    def dwells(self, bases: Tensor, random: Generator) -> Tensor:
        """In samples, for [reads, bases]."""
        speed = self._spread.read_speed * self._normal(random, len(bases), 1)
        picks = torch.randint(QUANTILES, bases.shape, generator=random, device=self._device)
        return (self._sum("log_dwell", bases) + speed).exp() * self._dwell_quantiles[picks]

    def signal(self, bases: Tensor, starts: Tensor, samples: int, random: Generator) -> Tensor:
        spread, reads = self._spread, len(bases)
        roughness = (spread.read_noise * self._normal(random, reads, 1)).exp()
        log_noise = self._sum("log_noise", bases)
        # A context that is noisy within a level also varies more from one visit to the next.
        jitter = spread.level * roughness * (log_noise - log_noise.mean(1, keepdim=True)).exp()
        levels = self._sum("level", bases) + jitter * self._normal(random, *bases.shape)
        noise = roughness * (log_noise + spread.noise * self._normal(random, *bases.shape)).exp()
        # A sample is the mean current over its interval, wherever in it a step falls.
        starts = starts.double()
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

    def random_bases(self, reads: int, count: int, random: Generator) -> Tensor:
        first = torch.randint(len(self._pool), (reads, 1), generator=random, device=self._device)
        return self._pool[
            (first + torch.arange(count, device=self._device)) % len(self._pool)
        ].long()

    def draw(self, windows: int, samples: int, bases: int, random: Generator) -> Excerpts:
        sequence = self.random_bases(windows, MARGIN + max(bases, samples // 3) + MARGIN, random)
        starts = functional.pad(self.dwells(sequence, random).cumsum(1), (1, -1))
        before = starts[:, MARGIN + BAND - 1 : MARGIN + BAND + 1]
        share = torch.rand(windows, generator=random, device=self._device)
        starts = starts - before[:, 0].lerp(before[:, 1], share)[:, None]
        return Excerpts(
            self.signal(sequence, starts, samples, random),
            sequence[:, MARGIN - CONTEXT : MARGIN + bases],
            starts[:, MARGIN : MARGIN + bases],
        )
