"""A called read."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..ext.decimals import rounded
from ..ext.objects import Maker
from ..ext.stitch import base_frame, mean_error
from .models.qualities import MAX_QUALITY, MIN_QUALITY
from .models.signal_rules import MED_MAD
from .reads import Read

QSCORE_SKIPPED_BASES = 60
PHRED_LETTERS = bytes((quality + 33) % 256 for quality in range(256))
PHRED_VALUES = bytes((letter - 33) % 256 for letter in range(256))


def mean_qscore(qualities: bytes) -> float:
    """The Phred score of the mean error, leaving out the noisy first 60 bases if there are more."""
    if not qualities:
        return 0.0
    skipped = QSCORE_SKIPPED_BASES if len(qualities) > QSCORE_SKIPPED_BASES else 0
    error = mean_error(qualities, skipped)
    # Rounded as it is written, so that the filter and every output agree.
    return rounded(min(max(-10 * math.log10(error), MIN_QUALITY), MAX_QUALITY), 3)


@dataclass(frozen=True)
class Barcode:
    kit: str
    name: str
    """Such as barcode01."""
    sequence: str
    alias: str = ""
    sample_type: str = ""

    @property
    def folder(self) -> str:
        return self.alias or self.name

    @property
    def label(self) -> str:
        """As in the BC tag and the read group."""
        return self.alias or f"{self.kit}_{self.name}".removeprefix("_")


@dataclass(frozen=True)
class Alignment:
    contig: str
    start: int
    end: int
    reverse: bool
    query_start: int
    query_end: int
    """Both on the read as it was called."""
    cigar: str
    mapping_quality: int
    edit_distance: int
    matches: int
    columns: int
    secondary: bool
    differences: str = ""
    """As in the MD tag."""
    tags: tuple[tuple[str, Any], ...] = ()
    """Further SAM tags, such as ("AS:i", 310)."""


@dataclass(frozen=True, eq=False)
class Strand:
    """Bases, tied to their signal."""

    read_id: str
    sequence: str
    qualities: bytes
    """Phred scores, one a base, with no offset."""
    moves: NDArray[np.uint8]
    """One entry a stride: 1 where a base begins."""
    stride: int
    signal_start: int
    """The moves cover `signal[split_offset:][signal_start:signal_end]`."""

    @property
    def signal_end(self) -> int:
        return self.signal_start + self.stride * len(self.moves)

    @property
    def mean_qscore(self) -> float:
        # Until Python 3.12, `cached_property` has a lock, which costs more than a short read's sum.
        if "mean_qscore" not in (values := self.__dict__):
            values["mean_qscore"] = mean_qscore(self.qualities)
        return values["mean_qscore"]

    @cached_property
    def base_frames(self) -> NDArray[np.intp]:
        """The entry of `moves` at which each base begins."""
        return self.moves.view(np.bool_).nonzero()[0]

    def _frame_of(self, base: int) -> int:
        """Trimming need only count from an end. What cuts many pieces has listed the frames."""
        if "base_frames" in self.__dict__ or base < 0:
            return int(self.base_frames[base])
        return base_frame(self.moves, base, len(self.sequence))

    def changed(self, **fields: Any) -> Self:
        """As `dataclasses.replace`, which takes several times as long."""
        other = object.__new__(type(self))
        object.__setattr__(other, "__dict__", values := self.__dict__ | fields)
        values.pop("mean_qscore", None)
        values.pop("base_frames", None)
        return other

    def trimmed(self, start: int, end: int, stop_frame: int | None = None) -> Self:
        """Bases `start` up to `end`, with the moves and signal bounds to match. The last base's
        signal runs up to the next base, or to `stop_frame` if that is sooner."""
        bases = len(self.sequence)
        first = self._frame_of(start) if 0 < start < bases else 0
        stop = self._frame_of(end) if end < bases else len(self.moves)
        if stop_frame is not None:
            stop = min(stop, max(stop_frame, self._frame_of(end - 1) + 1))
        return self.changed(
            sequence=self.sequence[start:end],
            qualities=self.qualities[start:end],
            moves=self.moves[first:stop],
            signal_start=self.signal_start + first * self.stride,
        )


@dataclass(frozen=True, eq=False)
class Call(Strand):
    shift: float
    scale: float
    """The network saw `(raw - shift) / scale`."""
    model: str
    source: Read
    """The read's metadata. Its signal is dropped, so that calls are cheap to keep."""
    parent_id: str | None = None
    split_offset: int = 0
    barcode: Barcode | None = None
    barcode_score: float = 0.0
    alignments: tuple[Alignment, ...] = ()
    """The primary one first."""
    scaling: str = MED_MAD
    """How the shift and scale were found."""
    barcode_bases: tuple[int, int] = (0, 0)
    """How many bases at each end were the barcode's and its adapter's, before any trimming."""

    @property
    def start_seconds(self) -> float:
        """From the start of the run."""
        return self.seconds(self.source.start_sample + self.split_offset)

    def seconds(self, samples: int) -> float:
        """0 where the sample rate is unknown."""
        rate = self.source.run and self.source.run.chemistry.sample_rate
        return samples / rate if rate else 0.0


new_call = Maker(Call)
