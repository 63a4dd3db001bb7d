"""A model of a pore's signal: levels by sequence context, and the texture about them."""

import json
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import kmer_indices
from ...engine.errors import InputError, first_line
from ...engine.models.chemistry import Suitability
from ...engine.models.signal_rules import MED_MAD, QUANTILE
from ...engine.support.files import building_file
from ..data.pores import PoreTable

FORMAT_VERSION = 2
MARGIN = 24
"""No table reaches further than this from its base."""
QUANTILES = 512
SEQUENCE_ORDER = 5
STYLE = np.dtype(
    [("run", "<i8")]
    + [(name, "<f4") for name in ("log_noise", "log_dwell", "gain", "offset", "sample_rate")]
)
"""What holds for a whole stretch: its dataset's number, its noise and pace, its scaling error."""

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
class TabledTexture:
    """Noise and dwell by rule, for a pore that has a table but no labelled reads yet."""

    log_noise: list[Term]
    log_dwell: list[Term]
    dwell_quantiles: Floats
    """Of a base's dwell in samples, as a multiple of its context's."""
    spread: Spread


@dataclass(frozen=True)
class LearnedTexture:
    """The weights of a `SignalNetwork`, and the styles of the real stretches that it saw."""

    weights: dict[str, Floats]
    styles: NDArray[Any]
    """Of type `STYLE`."""


@dataclass(frozen=True)
class SignalModel:
    suitability: Suitability
    scaling: str
    level: list[Term]
    texture: TabledTexture | LearnedTexture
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
        texture = TabledTexture(
            [_constant(np.log(0.15))],
            [_constant(np.log(suitability.sample_rates[0] / suitability.speed))],
            np.quantile(dwells, (np.arange(QUANTILES) + 0.5) / QUANTILES).astype(np.float32),
            Spread(),
        )
        return cls(suitability, QUANTILE, [Term(table.first, table.levels)], texture)

    def levels_of(self, bases: NDArray[np.uint8]) -> Floats:
        return sum_terms(self.level, bases)

    def retimed(self, suitability: Suitability) -> "SignalModel":
        """For the same pore at another sample rate or speed."""
        old, rate = self.suitability, suitability.sample_rates[0]
        pace = rate * (old.speed / suitability.speed if old.speed and suitability.speed else 1)
        if isinstance(texture := self.texture, TabledTexture):
            slower = _constant(np.log(pace / old.sample_rates[0]))
            texture = replace(texture, log_dwell=[*texture.log_dwell, slower])
        else:
            styles = texture.styles.copy()
            styles["log_dwell"] += np.log(pace / styles["sample_rate"])
            styles["sample_rate"] = rate
            texture = replace(texture, styles=styles)
        return replace(self, suitability=suitability, texture=texture)

    def save(self, path: Path) -> None:
        description: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "chemistry": self.suitability.to_dict(),
            "scaling": self.scaling,
        }
        arrays: dict[str, Any] = {"next_base": self.next_base}
        terms = {"level": self.level}
        if isinstance(texture := self.texture, TabledTexture):
            terms |= {"log_noise": texture.log_noise, "log_dwell": texture.log_dwell}
            description["spread"], arrays["dwell"] = vars(texture.spread), texture.dwell_quantiles
        else:
            description["weights"], arrays["styles"] = list(texture.weights), texture.styles
            arrays |= texture.weights
        for name, tables in terms.items():
            description[name] = [term.first for term in tables]
            arrays |= {f"{name}_{n}": term.values for n, term in enumerate(tables)}
        with building_file(path) as draft, draft.open("wb") as file:
            np.savez_compressed(file, description=json.dumps(description), **arrays)

    @classmethod
    def load(cls, path: Path) -> "SignalModel":
        try:
            with np.load(path, allow_pickle=False) as stored:
                description = json.loads(str(stored["description"]))
                if description["format_version"] > FORMAT_VERSION:
                    raise InputError(f"{path} was made by a newer CATCaller: upgrade to use it")

                def terms(name: str) -> list[Term]:
                    firsts = enumerate(description[name])
                    return [Term(first, stored[f"{name}_{n}"]) for n, first in firsts]

                if "weights" in description:
                    weights = {name: stored[name] for name in description["weights"]}
                    texture = LearnedTexture(weights, stored["styles"])
                else:
                    spread = Spread(**description["spread"])
                    texture = TabledTexture(
                        terms("log_noise"), terms("log_dwell"), stored["dwell"], spread
                    )
                suitability = Suitability.from_dict(description["chemistry"])
                scaling = description.get("scaling", MED_MAD)
                return cls(suitability, scaling, terms("level"), texture, stored["next_base"])
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{path} is neither a dataset nor a signal model: {first_line(error)}"
            ) from error


def _constant(value: float) -> Term:
    return Term(0, np.full(4, value, np.float32))
