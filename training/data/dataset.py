"""Datasets: labelled stretches of signal in flat files that are memory-mapped."""

import tomllib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tomli_w
from numpy.typing import NDArray

from ...engine.errors import InputError, first_line
from ...engine.models.chemistry import Suitability
from ...engine.models.signal_rules import MED_MAD, QUANTILE
from ..schema import checked

FORMAT_VERSION = 2
DESCRIPTION = "dataset.toml"
LOCUS_BASES = 2000
"""The reference is dealt out between training and validation in bins of this size."""
NEVER_HELD_OUT = 999
"""A locus that trains, whatever fraction validates."""
STRETCH = np.dtype([("samples", "<i8"), ("bases", "<i8"), ("locus", "<i8"), ("read", "<i8")])
# The type of each file, and the signal's steps to one unit, by whether the dataset is compact.
LAYOUTS = {False: ("<i2", "<i8", 4096), True: ("i1", "<u2", 25)}


@dataclass(frozen=True)
class Stretch:
    """Scaled signal, its bases (0-3), and the sample at which each base starts."""

    signal: NDArray[np.float32]
    bases: NDArray[np.uint8]
    starts: NDArray[np.int64]
    locus: int = 0
    read: int = 0


@dataclass(frozen=True)
class _Description:
    """What is read of dataset.toml. The rest of it is for people."""

    format_version: int
    scaling: Literal["quantile", "med_mad"]
    compact: bool
    chemistry: dict[str, Any]
    simulated: bool = False


def locus_number(contig: str, position: int) -> int:
    """The same in every dataset, so that no set trains on another's validation sequence."""
    return zlib.crc32(f"{contig}:{position // LOCUS_BASES}".encode())


class Dataset:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.description = tomllib.loads((path / DESCRIPTION).read_text("utf-8-sig"))
            if self.description.get("format_version", 0) > FORMAT_VERSION:
                raise InputError(f"{path} was made by a newer CATCaller: upgrade to open it")
            stated = checked(_Description, self.description)
            self.suitability = Suitability.from_dict(stated.chemistry)
            self.scaling: str = stated.scaling
            signal_type, start_type, self.unit = LAYOUTS[stated.compact]
            self.stretches = np.fromfile(path / "stretches.bin", STRETCH)
            # Copy-on-write, because PyTorch takes only writable arrays.
            self.signal = np.memmap(path / "signal.bin", signal_type, "c")
            self.bases = np.memmap(path / "bases.bin", np.uint8, "c")
            self._timing = np.memmap(path / "timing.bin", start_type, "c")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is not a dataset: {first_line(error)}") from error
        self.sample_bounds = np.r_[0, self.stretches["samples"].cumsum()]
        self.base_bounds = np.r_[0, self.stretches["bases"].cumsum()]
        sizes = len(self.signal), len(self.bases), len(self._timing)
        if sizes != (self.sample_bounds[-1], self.base_bounds[-1], self.base_bounds[-1]):
            raise InputError(f"the dataset {path} is damaged: its files differ in length")

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each base starts in the whole signal."""
        if self.description["compact"]:
            return self._timing.cumsum(dtype=np.int64) - self._timing
        return self._timing

    def __len__(self) -> int:
        return len(self.stretches)

    def __iter__(self) -> Iterator[Stretch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Stretch:
        samples = slice(*self.sample_bounds[index : index + 2])
        bases = slice(*self.base_bounds[index : index + 2])
        return Stretch(
            np.divide(self.signal[samples], self.unit, dtype=np.float32).view(np.ndarray),
            np.asarray(self.bases[bases]),
            np.asarray(self.starts[bases]) - samples.start,
            int(self.stretches["locus"][index]),
            int(self.stretches["read"][index]),
        )

    def held_out(self, fraction: float) -> NDArray[np.bool_]:
        """Which stretches validate."""
        return self.stretches["locus"] % 1000 < 1000 * fraction


def write_stretches(folder: Path, stretches: Iterable[Stretch], compact: bool) -> tuple[int, int]:
    """Write a dataset's data files, and return its counts of samples and bases."""
    signal_type, start_type, unit = LAYOUTS[compact]
    limits = np.iinfo(signal_type)
    samples = bases = 0
    with ExitStack() as stack:
        signal_file, base_file, timing_file, stretch_file = (
            stack.enter_context((folder / f"{name}.bin").open("wb"))
            for name in ("signal", "bases", "timing", "stretches")
        )
        for stretch in stretches:
            length = len(stretch.signal)
            steps = np.rint(stretch.signal * unit).clip(limits.min, limits.max)
            timing = np.diff(stretch.starts, append=length) if compact else stretch.starts + samples
            row = (length, len(stretch.bases), stretch.locus, stretch.read)
            signal_file.write(steps.astype(signal_type).data)
            base_file.write(stretch.bases.tobytes())
            timing_file.write(timing.astype(start_type).data)
            stretch_file.write(np.array(row, STRETCH).tobytes())
            samples += length
            bases += len(stretch.bases)
    return samples, bases


def write_description(
    folder: Path, suitability: Suitability, scaling: str, compact: bool, **facts: Any
) -> None:
    description = {
        "format_version": FORMAT_VERSION,
        "scaling": scaling,
        "compact": compact,
        **facts,
        "chemistry": suitability.to_dict(),
    }
    (folder / DESCRIPTION).write_text(tomli_w.dumps(description), "utf-8")


def main_scaling(weighted: Iterable[tuple[str, float]]) -> str:
    """For a model of sources that differ in scaling. To it, the other is an augmentation."""
    lead = sum(weight if scaling == QUANTILE else -weight for scaling, weight in weighted)
    return QUANTILE if lead >= 0 else MED_MAD
