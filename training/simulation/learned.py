"""Signal from levels, with the texture that a `SignalNetwork` has learned."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from ..data.sampling import BAND, CONTEXT, Excerpts, Request, seed_of
from ..fit.optimisers import mixed_precision
from .base import Simulator
from .network import AHEAD, BEHIND, SignalNetwork
from .signal_model import LearnedTexture, SignalModel

STREAMS = {"cpu": 512, "cuda": 16_384}
"""Reads that a network draws side by side, as it can only go one sample at a time."""
WORKING_AHEAD = {"cuda"}
LEAD_SAMPLES = 128
"""Drawn and dropped, while a network settles into a read."""
PIECE_BASES = 200


class LearnedSimulator(Simulator):
    def __init__(self, model: SignalModel, texture: LearnedTexture, device: torch.device) -> None:
        super().__init__(model, device)
        self._styles, self._streams = texture.styles, STREAMS[device.type]
        self._network = SignalNetwork(len(model.next_base)).to(device).requires_grad_(False)
        self._network.load_state_dict({k: torch.from_numpy(v) for k, v in texture.weights.items()})
        self._stock: tuple[int, Excerpts] | None = None
        self._next_stock: tuple[int, Future[Excerpts]] | None = None
        # A stock takes a GPU many small operations, which fit beside the training's large ones.
        self._works_ahead = device.type in WORKING_AHEAD

    def _random_styles(self, reads: int, random: Generator) -> NDArray[Any]:
        return self._styles[self._integers(len(self._styles), reads, random).cpu().numpy()]

    def _stream(
        self, bases: Tensor, styles: NDArray[Any], random: Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of `LEAD_SAMPLES`: the signal and each sample's base."""
        # In parts, as the encoder's hidden layers are many times the size of its result.
        size = len(bases) // 32 + 1
        parts = [slice(first, first + size) for first in range(0, len(bases), size)]
        mixed = mixed_precision(self._device)
        with mixed:
            encoded = [
                self._network.encode(bases[p], self._level(bases[p]), styles[p]) for p in parts
            ]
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
        wanted = (
            place[:, LEAD_SAMPLES - 1, None] + 1 + torch.arange(-before, bases - BAND).to(place)
        )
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
            ready = (
                self._next_stock[1] if self._next_stock and self._next_stock[0] == seed else None
            )
            self._stock = seed, ready.result() if ready else self._make_stock(seed, size, request)
            if self._works_ahead:
                following = seed_of(request.seed + 1, number + 1)
                self._next_stock = following, self._begin_stock(following, size, request)
        rows = torch.arange(first, first + request.windows, device=self._device) % size
        return Excerpts(*(part[rows] for part in vars(self._stock[1]).values()))

    def _make_stock(self, seed: int, size: int, request: Request) -> Excerpts:
        random = Generator(self._device).manual_seed(seed)
        return self.excerpts(size, request.samples, request.bases, random)

    def _begin_stock(self, seed: int, size: int, request: Request) -> Future[Excerpts]:
        """On a thread and a CUDA stream of its own."""
        on_gpu = self._device.type == "cuda"
        trainer = torch.cuda.current_stream(self._device) if on_gpu else None

        def make() -> Excerpts:
            if trainer is None:
                return self._make_stock(seed, size, request)
            with torch.cuda.stream(own := torch.cuda.Stream(trainer.device)):
                stock = self._make_stock(seed, size, request)
            own.synchronize()
            for part in vars(stock).values():
                part.record_stream(trainer)  # Or its memory could be reused while being read.
            return stock

        pool = ThreadPoolExecutor(1, "catcaller-simulator")
        try:
            return pool.submit(make)
        finally:
            pool.shutdown(wait=False)

    def signals(self, sequences: Sequence[Tensor], random: Generator) -> list[Tensor]:
        """In pieces side by side, each with its true flanks and its read's style."""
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
