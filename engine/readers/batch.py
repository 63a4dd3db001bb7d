"""Batches, the form in which reads go from stage to stage.

The main process only looks at a batch as a whole, so what it need not know stays packed.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..reads import Read, RunInfo, SignalSample, Skipped, new_read
from ..support.shared import MemoryFile, SharedSignal
from .parts import Part

NO_SIGNAL = np.empty(0, np.int16)
_FIELDS = [each.name for each in fields(Read)]
*_DETAILS, _LAST = _FIELDS[_FIELDS.index("index") + 1 :]
assert _LAST == "sample", "it belongs to the batch, and the others are passed by position"


@dataclass(frozen=True, eq=False)
class Reads:
    """Reads of one run and one file, column by column."""

    ids: list[str]
    places: NDArray[np.int64]
    """For each read: its index in the file, its row of `details`, its bounds in `signal`, and
    its two checksums."""
    shared: SharedSignal | NDArray[np.int16]
    details: bytes
    run: RunInfo | None = None
    path: Path | None = None

    @classmethod
    def of(
        cls,
        reads: Sequence[Read],
        checksums: Sequence[tuple[int, int]] = (),
        spare: MemoryFile | None = None,
    ) -> Self:
        """With `checksums`, they are from a file, and are to leave this process."""
        places, stop = [], 0
        for row, read in enumerate(reads):
            start, stop = stop, stop + len(read.signal)
            places.append(
                (read.index, row, start, stop, *(checksums[row] if checksums else (0, 0)))
            )
        signals = [read.signal for read in reads] or [NO_SIGNAL]
        return cls(
            [read.read_id for read in reads],
            np.array(places, np.int64).reshape(-1, 6),
            # A copy either way, as the giver may fill its array again before the windows are cut.
            SharedSignal.of(signals, spare) if checksums else np.concatenate(signals),
            pickle.dumps(list(map(attrgetter(*_DETAILS), reads)), 5),
            reads[0].run if reads else None,
            reads[0].path if reads else None,
        )

    @property
    def signal(self) -> NDArray[np.int16]:
        return self.shared.array if isinstance(self.shared, SharedSignal) else self.shared

    @property
    def indices(self) -> list[int]:
        return self.places[:, 0].tolist()

    @property
    def starts(self) -> NDArray[np.int64]:
        return self.places[:, 2]

    @property
    def bounds(self) -> NDArray[np.int64]:
        return self.places[:, 2:4]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.places[:, 3] - self.places[:, 2]

    @property
    def signal_checksums(self) -> list[int]:
        return self.places[:, 4].tolist()

    @property
    def checksums(self) -> list[int]:
        """Of the signal, and of all that a user might correct in a file and see in a record."""
        return self.places[:, 5].tolist()

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, rows: list[int]) -> Self:
        return replace(self, ids=[self.ids[row] for row in rows], places=self.places[rows])

    def without(self, rows: Iterable[int]) -> Self:
        return self.select(sorted(set(range(len(self))).difference(rows)))

    def without_signal(self) -> Self:
        return replace(self, shared=NO_SIGNAL)

    def unpacked(self) -> Iterator[Read]:
        """Their signal is a view of the batch's."""
        details, signal = pickle.loads(self.details), self.signal
        for read_id, index, row, start, stop in zip(
            self.ids, *self.places.T[:4].tolist(), strict=True
        ):
            own = signal[start:stop] if len(signal) else NO_SIGNAL
            yield new_read(read_id, own, self.run, self.path, index, *details[row])


NO_READS = Reads.of([])


@dataclass(eq=False)
class Batch:
    """A stretch of the input: some reads, and what could not be read or called."""

    reads: Reads = NO_READS
    skipped: list[Skipped] = field(default_factory=list)
    part: Part | None = None
    span: range = range(0)
    """The places in its file that it accounts for: read, skipped, or not wanted."""
    file_reads: int = 0
    is_last: bool = False
    """Whether it reaches the end of its part, and found no damage there."""
    size: float = 0
    """Its share of the file in bytes, for showing progress."""
    sample: SignalSample | None = None
    """From its file, if that leaves the chemistry in doubt."""
    repeats: Reads = NO_READS
    """Taken out of `reads`, as their ids came earlier."""
    passed_over: list[int] = field(default_factory=list)
    """The places of reads that were taken out as past a job's limit."""
