"""A model of a pore's signal, and a simulator that draws from it on any device."""

import json
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from ..engine.chemistry import Suitability
from ..engine.errors import InputError, first_line
from ..engine.files import building_file
from .pores import PoreTable
from .sampling import BAND, CONTEXT, Excerpts
from .sequence import kmer_indices

FORMAT_VERSION = 1
MARGIN = 24
"""No table reaches further than this from its base."""
QUANTILES = 512
SEQUENCE_ORDER = 5
POOL_CHAINS, POOL_LENGTH = 2000, 2000
TERMS = ("level", "log_noise", "log_dwell")

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Term:
    """A value for each k-mer that starts `first` bases from the one in question."""

    first: int
    values: Floats

    @property
    def size(self) -> int:
        return (len(self.values).bit_length() - 1) // 2


def sum_terms(terms: list[Term], bases: NDArray[np.uint8]) -> Floats:
    return np.sum([term.values[kmer_indices(bases, term.size, term.first)] for term in terms], 0)


@dataclass(frozen=True)
class Spread:
    """What varies whatever the sequence. Deviations are in scaled units or natural logs."""

    level: float = 0.12
    """Of one base's level about its context's."""
    noise: float = 0.25
    """Of one base's log noise."""
    noise_correlation: float = 0.2
    read_noise: float = 0.15
    read_speed: float = 0.12
    response: list[float] = field(default_factory=lambda: [0.0, 0.0, 1.0, 0.0, 0.0])
    """The filter that rounds a step, beyond what its falling within a sample does."""


@dataclass(frozen=True)
class SignalModel:
    suitability: Suitability
    level: list[Term]
    log_noise: list[Term]
    log_dwell: list[Term]
    dwell_quantiles: Floats
    """Of a base's dwell in samples, as a multiple of its context's."""
    spread: Spread
    next_base: Floats = field(
        default_factory=lambda: np.full((1, 4**SEQUENCE_ORDER, 4), 0.25, np.float32)
    )
    """[genomes, contexts, 4]: a Markov chain of each dataset's sequence."""

    @classmethod
    def from_table(cls, table: PoreTable, suitability: Suitability) -> "SignalModel":
        """With the noise and dwell that nanopores typically have."""
        if not suitability.speed:
            raise InputError("the pore's speed in bases a second is needed")
        dwells = np.random.default_rng(0).gamma(1.6, 1 / 1.6, 100 * QUANTILES)
        log_dwell = np.log(suitability.sample_rates[0] / suitability.speed)
        return cls(
            suitability,
            [Term(table.first, table.levels)],
            [Term(0, np.full(4, np.log(0.15), np.float32))],
            [Term(0, np.full(4, log_dwell, np.float32))],
            quantiles(dwells),
            Spread(),
        )

    def retimed(self, suitability: Suitability) -> "SignalModel":
        """For the same pore at another sample rate or speed."""
        old, new = (
            each.sample_rates[0] / (each.speed or suitability.speed or 1)
            for each in (self.suitability, suitability)
        )
        slower = Term(0, np.full(4, np.log(new / old), np.float32))
        return replace(self, suitability=suitability, log_dwell=[*self.log_dwell, slower])

    def save(self, path: Path) -> None:
        terms: dict[str, list[Term]] = {name: getattr(self, name) for name in TERMS}
        description = {
            "format_version": FORMAT_VERSION,
            "chemistry": self.suitability.to_dict(),
            "spread": vars(self.spread),
            **{name: [term.first for term in terms[name]] for name in TERMS},
        }
        arrays: dict[str, Any] = {
            f"{name}_{n}": term.values for name in TERMS for n, term in enumerate(terms[name])
        }
        with building_file(path) as draft, draft.open("wb") as file:
            np.savez_compressed(
                file,
                description=json.dumps(description),
                dwell=self.dwell_quantiles,
                next_base=self.next_base,
                **arrays,
            )

    @classmethod
    def load(cls, path: Path) -> "SignalModel":
        try:
            with np.load(path, allow_pickle=False) as stored:
                description = json.loads(str(stored["description"]))
                if description["format_version"] > FORMAT_VERSION:
                    raise InputError(f"{path} was made by a newer CATCaller: upgrade to use it")
                level, noise, dwell = (
                    [
                        Term(first, stored[f"{name}_{n}"])
                        for n, first in enumerate(description[name])
                    ]
                    for name in TERMS
                )
                suitability = Suitability.from_dict(description["chemistry"])
                return cls(
                    suitability,
                    level,
                    noise,
                    dwell,
                    stored["dwell"],
                    Spread(**description["spread"]),
                    stored["next_base"],
                )
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is neither a dataset nor a signal model: {first_line(error)}"
            ) from error


def quantiles(values: NDArray[np.floating]) -> Floats:
    return np.quantile(values, (np.arange(QUANTILES) + 0.5) / QUANTILES).astype(np.float32)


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
        memory = model.spread.noise_correlation ** torch.arange(7.0, -1, -1, device=device)
        self._noise_filter = (memory / memory.norm())[None, None]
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
        levels = self._sum("level", bases) + spread.level * roughness * self._normal(
            random, *bases.shape
        )
        log_noise = self._sum("log_noise", bases) + spread.noise * self._normal(
            random, *bases.shape
        )
        noise = log_noise.exp() * roughness
        # A sample is the mean current over its interval, wherever in it a step falls.
        starts = starts.double()
        times = torch.arange(samples + 1, device=self._device, dtype=starts.dtype).repeat(reads, 1)
        base = (torch.searchsorted(starts, times, right=True) - 1).clamp(min=0)
        charge = functional.pad((levels[:, :-1] * starts.diff()).cumsum(1), (1, 0))
        charge = charge.gather(1, base) + (times - starts.gather(1, base)) * levels.gather(1, base)
        reach = self._response.shape[2] // 2
        steps = functional.pad(charge.diff().float()[:, None], (reach, reach), "replicate")
        white = self._normal(random, reads, 1, samples + self._noise_filter.shape[2] - 1)
        coloured = functional.conv1d(white, self._noise_filter)[:, 0]
        return functional.conv1d(steps, self._response)[:, 0] + coloured * noise.gather(
            1, base[:, 1:]
        )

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
