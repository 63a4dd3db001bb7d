"""A model of a pore's signal: levels, noise and dwell by sequence context."""

import json
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.chemistry import Suitability
from ..engine.errors import InputError, first_line
from ..engine.files import building_file
from .pores import PoreTable
from .sequence import kmer_indices

FORMAT_VERSION = 1
MARGIN = 24
"""No table reaches further than this from its base."""
QUANTILES = 512
SEQUENCE_ORDER = 5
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
    flicker: float = 0.02
    """The share of samples in which the strand has slipped back by a base."""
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

    def levels_of(self, bases: NDArray[np.uint8]) -> Floats:
        return sum_terms(self.level, bases)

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
