"""Cuts, augments and labels training windows, in tensor operations that run on any device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import NonNegativeFloat
from torch import Generator, Tensor
from torch.nn import functional

from ...engine.models.signal_rules import SIGNAL_LIMIT
from .dataset import Dataset

CONTEXT = 5
"""Bases before a label's first, enough for the longest CRF history."""
BAND = 5
"""How many bases a path may stray from the re-squiggle."""
END_BAND = 2
"""The same at a window's ends, where a slip changes the sequence itself."""
MAX_SPEED_UP = 1.25
EDGE_SAMPLES = 60


@dataclass(frozen=True)
class Excerpts:
    signal: Tensor
    bases: Tensor
    """[windows, CONTEXT + count], the first `CONTEXT + BAND` from before the signal."""
    starts: Tensor
    """[windows, count]: the sample at which each base after the context starts."""


@dataclass(frozen=True)
class Request:
    windows: int
    samples: int
    bases: int
    random: Generator
    seed: int
    turn: float
    """About how many windows the run has had from this source before."""


class Source(Protocol):
    def draw(self, request: Request) -> Excerpts: ...


def seed_of(run_seed: int, number: int) -> int:
    return int(np.random.SeedSequence(run_seed << 32 | number).generate_state(1)[0])


@dataclass(frozen=True)
class Augmentation:
    """Standard deviations, in scaled units or as fractions."""

    speed: NonNegativeFloat = 0.08
    scale: NonNegativeFloat = 0.05
    shift: NonNegativeFloat = 0.08
    drift: NonNegativeFloat = 0.04
    noise: NonNegativeFloat = 0.06

    @classmethod
    def none(cls) -> "Augmentation":
        return cls(*(0.0 for _ in fields(cls)))


@dataclass(frozen=True)
class Batch:
    signal: Tensor
    bases: Tensor
    emitted: Tensor
    """[windows, frames + 1]: how many bases after the context precede each frame."""

    def __getitem__(self, windows: slice) -> "Batch":
        return Batch(self.signal[windows], self.bases[windows], self.emitted[windows])

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.signal.to(device), self.bases.to(device), self.emitted.to(device))


def usable_samples(dataset: Dataset, chosen: NDArray[np.bool_], samples: int) -> NDArray[np.int64]:
    """In how many places an excerpt can start, for each stretch."""
    return np.maximum(dataset.stretches["samples"] - samples - EDGE_SAMPLES, 0) * chosen


class DatasetSource:
    """Draws evenly from the chosen stretches. On the CPU the data stays memory-mapped."""

    def __init__(self, dataset: Dataset, places: NDArray[np.int64], device: torch.device) -> None:
        self._unit = dataset.unit
        first_samples = dataset.sample_bounds[:-1] + EDGE_SAMPLES
        self._signal, self._bases, self._starts, self._place_ends, self._offsets = (
            torch.from_numpy(array).to(device)
            for array in (
                dataset.signal,
                dataset.bases,
                dataset.starts,
                places.cumsum(),
                first_samples - (places.cumsum() - places),
            )
        )
        self._places = int(places.sum())

    def draw(self, request: Request) -> Excerpts:
        samples, random, device = request.samples, request.random, request.random.device
        places = torch.randint(self._places, (request.windows,), generator=random, device=device)
        first = places + self._offsets[torch.searchsorted(self._place_ends, places, right=True)]
        first_base = torch.searchsorted(self._starts, first)[:, None] - BAND
        indices = first_base + torch.arange(-CONTEXT, request.bases, device=device)
        inside = indices.clamp(0, len(self._bases) - 1)
        starts = (self._starts[inside] - first[:, None]).masked_fill(indices > inside, 2 * samples)
        return Excerpts(
            self._signal.unfold(0, samples, 1)[first].float() / self._unit,
            self._bases[inside].long(),
            starts[:, CONTEXT:].float(),
        )


def excerpt_samples(window: int, augmentation: Augmentation) -> int:
    return int(window * MAX_SPEED_UP) + 2 if augmentation.speed else window + 2


class Sampler:
    """A batch depends on its seed and step alone, which is what makes a resumed run exact."""

    def __init__(
        self,
        sources: Sequence[tuple[Source, float]],
        window: int,
        stride: int,
        augmentation: Augmentation,
        device: torch.device,
    ) -> None:
        self._sources = [source for source, _ in sources]
        weights = np.array([weight for _, weight in sources])
        self._shares = weights / weights.sum()
        self._window, self._stride = window, stride
        self._augmentation = augmentation
        self._random = Generator(device)

    def batch(self, windows: int, seed: int, step: int = 0) -> Batch:
        self._random.manual_seed(step_seed := seed_of(seed, step))
        samples = excerpt_samples(self._window, self._augmentation)
        bases = self._window // self._stride + 3 * BAND
        counts = np.random.default_rng(step_seed).multinomial(windows, self._shares)
        drawn = [
            source.draw(Request(count, samples, bases, self._random, seed, step * windows * share))
            for source, count, share in zip(
                self._sources, counts.tolist(), self._shares, strict=True
            )
            if count
        ]
        signal, labels, starts = (
            torch.cat([getattr(part, field.name) for part in drawn]) for field in fields(Excerpts)
        )
        times = self._warped_times(windows)
        whole = times[:, :-1].long()
        signal = signal.gather(1, whole).lerp(signal.gather(1, whole + 1), times[:, :-1] - whole)
        emitted = torch.searchsorted(starts, times[:, :: self._stride].contiguous())
        return Batch(self._distort(signal), labels, emitted)

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._random, device=self._random.device)

    def _wander(self, windows: int, samples: int, knot_samples: int) -> Tensor:
        knots = self._normal(windows, 1, samples // knot_samples + 2)
        return functional.interpolate(knots, samples, mode="linear", align_corners=True)[:, 0]

    def _warped_times(self, windows: int) -> Tensor:
        """Where in the excerpt each sample of the window, and one more, is taken from."""
        change = self._normal(windows, 1) + self._wander(windows, self._window, 50)
        speed = (self._augmentation.speed * change).exp().clamp(max=MAX_SPEED_UP)
        times = functional.pad(speed.cumsum(1), (1, 0))
        # Blending neighbours smooths the noise, so most windows drop or repeat whole samples.
        return torch.where(self._normal(windows, 1) > 0.7, times, times.round())

    def _distort(self, signal: Tensor) -> Tensor:
        windows, samples = signal.shape
        amount = self._augmentation
        signal = signal * (amount.scale * self._normal(windows, 1)).exp()
        signal += amount.shift * self._normal(windows, 1)
        signal += amount.drift * self._wander(windows, samples, 200)
        signal += amount.noise * self._normal(windows, 1) * self._normal(windows, samples)
        return signal.clamp(-SIGNAL_LIMIT, SIGNAL_LIMIT)
