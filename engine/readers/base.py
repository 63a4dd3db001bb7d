"""What the readers of all formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, first_line
from ..models.signal_rules import QUANTILE
from ..reads import UNKNOWN_RUN, Read, RunInfo, SignalSample, Skipped
from ..signal.scaling import measure_signal

MAX_READ_SAMPLES = 500_000_000
"""Ten times the longest read on record. A greater length is taken for damage."""
SAMPLED_READS, PIECE_SAMPLES = 24, (12_000, 48_000)
"""The fewer reads a file has, the longer the piece that is taken of each."""


class SignalFile(ABC):
    """An open file whose reads are numbered from 0."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int) -> Read: ...

    @abstractmethod
    def read_id(self, index: int) -> str | None:
        """The id, where it can be had without loading the signal."""

    @abstractmethod
    def runs(self) -> Iterator[RunInfo]:
        """The runs of its reads, perhaps with repeats, without loading any signal."""

    @abstractmethod
    def close(self) -> None: ...

    def damage(self) -> str | None:
        """A fault of the file that leaves its numbered reads usable."""
        return None

    def samples(self) -> dict[RunInfo, SignalSample]:
        """For each run of doubtful chemistry, the middles of reads from all through the file."""
        pieces: dict[RunInfo, list[NDArray[np.int16]]] = {}
        least, most = PIECE_SAMPLES
        length = max(least, 2 * most // max(len(self), 2))
        for index in np.linspace(0, len(self) - 1, min(len(self), SAMPLED_READS), dtype=int):
            with suppress(Exception):  # It is reported when its own turn comes.
                read = self.read(int(index))
                found = measure_signal(read.signal, QUANTILE)
                start = max((found.start + found.end - length) // 2, found.start)
                piece = read.signal[start : found.end][:length].copy()
                pieces.setdefault(read.run or UNKNOWN_RUN, []).append(piece)
        in_doubt = (run for run in pieces if not run.chemistry.is_certain)
        return {run: SignalSample(pieces[run]) for run in in_doubt}

    def item(self, index: int, wanted: frozenset[str] | None) -> Read | Skipped | None:
        """None where the read is not `wanted`."""
        read_id = None
        try:
            read_id = self.read_id(index)
            if wanted is not None and read_id is not None and read_id not in wanted:
                return None
            read = self.read(index)
        except Exception as error:  # Native libraries raise every kind on damaged data.
            return Skipped(self.path, f"cannot be read ({first_line(error)})", read_id, index, 1)
        return read if wanted is None or read.read_id in wanted else None


def check_length(samples: int) -> None:
    if samples > MAX_READ_SAMPLES:
        raise InputError(f"{samples:,} samples is past the limit of {MAX_READ_SAMPLES:,} a read")
