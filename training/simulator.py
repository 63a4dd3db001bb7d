"""Draws signal from a signal model, in tensor operations that run on any device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from .optimisers import mixed_type
from .sampling import BAND, CONTEXT, Excerpts, Request, seed_of
from .signal_model import (
    MARGIN,
    QUANTILES,
    SEQUENCE_ORDER,
    Floats,
    LearnedTexture,
    SignalModel,
    TabledTexture,
    Term,
)
from .signal_network import AHEAD, BEHIND, SignalNetwork

POOL_BASES, CHAIN_LENGTH = 12_000_000, 2000
SLIP_SAMPLES = 16
"""Noise smoothed over this many samples sets the slips, which then last about three."""
STREAMS = {"cpu": 512, "cuda": 16_384}
"""Reads that a network draws side by side, as it can only go one sample at a time."""
LEAD_SAMPLES = 128
"""Drawn and dropped, while a network settles into a read."""
PIECE_BASES = 200


class _Tables:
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
        self._device, self._level = device, _Tables(model.level, device)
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


class TabledSimulator(Simulator):
    def __init__(self, model: SignalModel, texture: TabledTexture, device: torch.device) -> None:
        super().__init__(model, device)
        self._spread = spread = texture.spread
        self._log_noise = _Tables(texture.log_noise, device)
        self._log_dwell = _Tables(texture.log_dwell, device)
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


class LearnedSimulator(Simulator):
    def __init__(self, model: SignalModel, texture: LearnedTexture, device: torch.device) -> None:
        super().__init__(model, device)
        self._styles, self._streams = texture.styles, STREAMS[device.type]
        self._network = SignalNetwork(len(model.next_base)).to(device).requires_grad_(False)
        self._network.load_state_dict({k: torch.from_numpy(v) for k, v in texture.weights.items()})
        self._stock: tuple[int, Excerpts] | None = None

    def _random_styles(self, reads: int, random: Generator) -> NDArray[Any]:
        return self._styles[self._integers(len(self._styles), reads, random).cpu().numpy()]

    def _stream(
        self, bases: Tensor, styles: NDArray[Any], random: Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of `LEAD_SAMPLES`: the signal and each sample's base."""
        # In parts, as the encoder's hidden layers are many times the size of its result.
        size = len(bases) // 32 + 1
        parts = [slice(first, first + size) for first in range(0, len(bases), size)]
        half = mixed_type(self._device)
        mixed = torch.autocast(self._device.type, half, enabled=half is not None)
        with mixed:
            encoded = [self._network.encode(bases[p], self._level(bases[p]), styles[p]) for p in parts]
        steps = self._network.draw(torch.cat(encoded), random)
        gain, offset = encoded[0].new_tensor(styles[["gain", "offset"]].tolist()).split(1, 1)
        while True:
            with mixed:
                samples, places = zip(*islice(steps, LEAD_SAMPLES), strict=True)
            yield torch.stack(samples, 1) * gain + offset, torch.stack(places, 1)

    def excerpts(self, windows: int, samples: int, bases: int, random: Generator) -> Excerpts:
        styles, before = self._random_styles(windows, random), BAND + CONTEXT
        genomes = torch.tensor(styles["run"].tolist(), device=self._device)
        sequence = self._bases_of(genomes, before + LEAD_SAMPLES // 2 + bases, random)
        stream = self._stream(sequence[:, before:], styles, random)
        blocks = islice(stream, 1 - (-samples // LEAD_SAMPLES))
        signal, place = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))
        wanted = place[:, LEAD_SAMPLES - 1, None] + 1 + torch.arange(-before, bases - BAND).to(place)
        starts = torch.searchsorted(place, wanted[:, CONTEXT:].contiguous()) - LEAD_SAMPLES
        return Excerpts(
            signal[:, LEAD_SAMPLES : LEAD_SAMPLES + samples],
            sequence.gather(1, (wanted + before).clamp(max=sequence.shape[1] - 1)),
            starts.float(),
        )

    def draw(self, request: Request) -> Excerpts:
        """From a stock that is made anew, from the run's seed, each time it has been used up."""
        size = max(self._streams, request.windows)
        number, first = divmod(int(request.turn), size)
        seed = seed_of(request.seed + 1, number)
        if self._stock is None or self._stock[0] != seed:
            random = Generator(self._device).manual_seed(seed)
            self._stock = seed, self.excerpts(size, request.samples, request.bases, random)
        rows = torch.arange(first, first + request.windows, device=self._device) % size
        return Excerpts(*(part[rows] for part in vars(self._stock[1]).values()))

    def signals(self, sequences: Sequence[Tensor], random: Generator) -> list[Tensor]:
        """Reads are drawn in pieces side by side, each with its true flanks and its read's style."""
        pieces = [
            functional.pad(bases, (BEHIND, AHEAD + -len(bases) % PIECE_BASES)).unfold(
                0, BEHIND + PIECE_BASES + AHEAD, PIECE_BASES
            )
            for bases in sequences
        ]
        counts = list(map(len, pieces))
        styles = self._random_styles(len(sequences), random).repeat(counts)
        lengths = [len(part) for bases in sequences for part in bases.split(PIECE_BASES)]
        bases, ends = torch.cat(pieces), BEHIND + torch.tensor(lengths, device=self._device)
        drawn = []
        for first in range(0, len(bases), self._streams):
            rows, blocks = slice(first, first + self._streams), []
            for block in self._stream(bases[rows], styles[rows], random):
                blocks.append(block)
                if (block[1][:, -1] >= ends[rows]).all():
                    break
            signal, place = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))
            own = (place >= BEHIND) & (place < ends[rows, None])
            drawn += signal[own].split(own.sum(1).tolist())
        remaining = iter(drawn)
        return [torch.cat(list(islice(remaining, count))) for count in counts]


def make_simulator(model: SignalModel, device: torch.device) -> Simulator:
    if isinstance(model.texture, TabledTexture):
        return TabledSimulator(model, model.texture, device)
    return LearnedSimulator(model, model.texture, device)
