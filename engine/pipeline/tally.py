"""Counts what a job has done, logs what it skips, and reports progress."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..readers.batch import Batch
from ..readers.parts import Part
from ..reads import Skipped

logger = logging.getLogger(__name__)

REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Progress:
    reads: int
    bases: int
    samples: int
    skipped_reads: int
    fraction: float | None
    """Of the input's bytes; None where the amount of input is not known."""


@dataclass
class Counts:
    """input_reads = called_reads + duplicate_reads + skipped_reads, and
    passed_records + failed_records = called_reads + extra_split_records."""

    input_reads: int = 0
    called_reads: int = 0
    duplicate_reads: int = 0
    skipped_reads: int = 0
    extra_split_records: int = 0
    passed_records: int = 0
    failed_records: int = 0
    bases: int = 0
    samples: int = 0

    def add_called(
        self, records: int, passed: int, bases: int, samples: int, reads: int = 1
    ) -> None:
        self.input_reads += reads
        self.called_reads += reads
        self.extra_split_records += records - reads
        self.passed_records += passed
        self.failed_records += records - passed
        self.bases += bases
        self.samples += samples

    def add(self, other: "Counts") -> None:
        for name, count in vars(other).items():
            setattr(self, name, getattr(self, name) + count)

    def add_duplicates(self, reads: int) -> None:
        self.input_reads += reads
        self.duplicate_reads += reads

    def with_skips(self, skips: Iterable[Skipped]) -> "Counts":
        reads = sum(skipped.reads for skipped in skips)
        return replace(self, input_reads=self.input_reads + reads, skipped_reads=reads)


@dataclass
class Skips:
    """Skipped input. Reads of the wrong chemistry make one entry a file, not one each."""

    entries: dict[tuple[object, ...], Skipped] = field(default_factory=dict)

    def add(self, skipped: Skipped) -> Skipped | None:
        """Gives the entry if it is a new one."""
        if skipped.wrong_chemistry:
            skipped = replace(skipped, read_id=None, index=None)
        key = (skipped.path, skipped.reason, skipped.read_id, skipped.index)
        earlier = self.entries.get(key)
        self.entries[key] = replace(
            skipped, reads=skipped.reads + (earlier.reads if earlier else 0)
        )
        return None if earlier else skipped

    def __iter__(self) -> Iterator[Skipped]:
        return iter(self.entries.values())


def total_size(parts: Iterable[Part | Skipped]) -> int:
    return sum(part.size for part in parts if isinstance(part, Part))


class Tally:
    def __init__(
        self, on_progress: Callable[[Progress], None] | None, total_bytes: int = 0
    ) -> None:
        self.counts, self.skips = Counts(), Skips()
        self.total_bytes = total_bytes
        self._on_progress = on_progress
        self._reported = time.monotonic()
        self._done_bytes = 0.0

    def expect(self, total_bytes: int, left_bytes: int) -> None:
        self.total_bytes, self._done_bytes = total_bytes, total_bytes - left_bytes

    def add(self, batch: Batch, called: Counts) -> None:
        self.counts.add(called)
        self.counts.add_duplicates(len(batch.repeats))
        self._done_bytes += batch.size
        for skipped in batch.skipped:
            self.counts.input_reads += skipped.reads
            self.counts.skipped_reads += skipped.reads
            if entry := self.skips.add(skipped):
                logger.warning("skipped %s", entry)
        if time.monotonic() - self._reported > REPORT_SECONDS:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if self._on_progress:
            done, counts = round(self._done_bytes), self.counts
            fraction = min(done / self.total_bytes, 1) if self.total_bytes else None
            self._on_progress(
                Progress(
                    counts.called_reads,
                    counts.bases,
                    counts.samples,
                    counts.skipped_reads,
                    fraction,
                )
            )
