"""What all simulators share: levels, and random sequence like that of the real reads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from ..data.sampling import Excerpts, Request
from .signal_model import MARGIN, SEQUENCE_ORDER, Floats, SignalModel, Term

POOL_BASES, CHAIN_LENGTH = 12_000_000, 2000


class Tables:
    """`sum_terms` for a batch on a device."""

    def __init__(self, terms: list[Term], device: torch.device) -> None:
        self._terms = [(term, torch.from_numpy(term.values).to(device)) for term in terms]

    def __call__(self, bases: Tensor) -> Tensor:
        padded, count = functional.pad(bases, (MARGIN, MARGIN)), bases.shape[1]
        total = torch.zeros(bases.shape, device=bases.device)
        for term, values in self._terms:
            kmers = padded[:, MARGIN + term.first :].unfold(1, term.size, 1)[:, :count]
            places = 4 ** torch.arange(term.size - 1, -1, -1, device=bases.device)
            total += values[(kmers * places).sum(2)]
        return total


def _sequence_pools(next_base: Floats) -> NDArray[np.uint8]:
    """[genomes, bases]. A chain cannot be drawn in parallel along its length, so reads are cut
    from these."""
    random, thresholds = np.random.default_rng(0), next_base.cumsum(2)[..., :3]
    genome = np.arange(len(next_base)).repeat(POOL_BASES // CHAIN_LENGTH // len(next_base))
    pool, context = np.empty((CHAIN_LENGTH, len(genome)), np.uint8), np.zeros(len(genome), int)
    for bases in pool:
        bases[:] = (random.random((len(genome), 1)) > thresholds[genome, context]).sum(1)
        context = (4 * context + bases) % 4**SEQUENCE_ORDER
    return pool.T.reshape(len(next_base), -1)


class Simulator(ABC):
    def __init__(self, model: SignalModel, device: torch.device) -> None:
        self._device, self._level = device, Tables(model.level, device)
        self._pools = torch.from_numpy(_sequence_pools(model.next_base)).to(device)

    def _integers(self, limit: int, count: int, random: Generator) -> Tensor:
        return torch.randint(limit, (count,), generator=random, device=self._device)

    def _bases_of(self, genomes: Tensor, count: int, random: Generator) -> Tensor:
        size = self._pools.shape[1]
        first = self._integers(size, len(genomes), random)[:, None]
        places = (first + torch.arange(count, device=self._device)) % size
        return self._pools[genomes[:, None], places].long()

    def random_bases(self, reads: int, count: int, random: Generator) -> Tensor:
        return self._bases_of(self._integers(len(self._pools), reads, random), count, random)

    def draw(self, request: Request) -> Excerpts:
        return self.excerpts(request.windows, request.samples, request.bases, request.random)

    @abstractmethod
    def excerpts(self, windows: int, samples: int, bases: int, random: Generator) -> Excerpts: ...

    @abstractmethod
    def signals(self, sequences: Sequence[Tensor], random: Generator) -> list[Tensor]:
        """A whole read for each sequence."""
