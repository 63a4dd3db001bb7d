"""A called read."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .decode import MAX_QUALITY, MIN_QUALITY
from .reads import Read
from .signal import MED_MAD

QSCORE_SKIPPED_BASES = 60
PHRED_LETTERS = bytes((quality + 33) % 256 for quality in range(256))
PHRED_VALUES = bytes((letter - 33) % 256 for letter in range(256))
_ERROR_OF_QUALITY = 10 ** (-np.arange(256) / 10)


def mean_qscore(qualities: bytes) -> float:
    """The Phred score of the mean error, leaving out the noisy first 60 bases if there are more."""
    if not qualities:
        return 0.0
    skipped = QSCORE_SKIPPED_BASES if len(qualities) > QSCORE_SKIPPED_BASES else 0
    errors = _ERROR_OF_QUALITY.take(np.frombuffer(qualities, np.uint8, offset=skipped))
    # Rounded as it is written, so that the filter and every output agree.
    return round(min(max(-10 * float(np.log10(errors.mean())), MIN_QUALITY), MAX_QUALITY), 3)


def frames_of_bases(moves: NDArray[np.uint8], start: int, end: int) -> slice:
    """The part of a move table that holds bases `start` up to `end`."""
    frames = np.flatnonzero(moves.view(np.bool_))
    return slice(
        int(frames[start]) if start else 0, int(frames[end]) if end < len(frames) else len(moves)
    )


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
        return self.alias or f"{self.kit}_{self.name}"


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


@dataclass(frozen=True, eq=False)
class Call:
    read_id: str
    sequence: str
    qualities: bytes
    """Phred scores, one a base, with no offset."""
    moves: NDArray[np.uint8]
    """One entry a stride: 1 where a base begins."""
    stride: int
    signal_start: int
    """The moves cover `signal[split_offset:][signal_start:signal_end]`."""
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

    @property
    def signal_end(self) -> int:
        return self.signal_start + self.stride * len(self.moves)

    @cached_property
    def mean_qscore(self) -> float:
        return mean_qscore(self.qualities)

    @property
    def start_seconds(self) -> float:
        """From the start of the run."""
        return self.seconds(self.source.start_sample + self.split_offset)

    def seconds(self, samples: int) -> float:
        """0 where the sample rate is unknown."""
        rate = self.source.run and self.source.run.chemistry.sample_rate
        return samples / rate if rate else 0.0

    def trimmed(self, start: int, end: int) -> "Call":
        """Bases `start` up to `end`, with the moves and signal bounds to match."""
        kept = frames_of_bases(self.moves, start, end)
        return replace(
            self,
            sequence=self.sequence[start:end],
            qualities=self.qualities[start:end],
            moves=self.moves[kept],
            signal_start=self.signal_start + kept.start * self.stride,
        )
