"""Counts what a job has done, logs what it skips, and reports progress."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ..readers import Finished, Opened, Part
from ..reads import Skipped
from .flow import Called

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
        self.reads = self.bases = self.samples = self.skipped_reads = 0
        self.skips = Skips()
        self.total_bytes = total_bytes
        self._on_progress = on_progress
        self._reported = time.monotonic()
        self._done_bytes = self._part_bytes = self._bytes_a_read = 0.0

    def expect(self, total_bytes: int, left_bytes: int) -> None:
        self.total_bytes, self._done_bytes = total_bytes, total_bytes - left_bytes

    def add(self, outcome: object) -> None:
        if isinstance(outcome, Called):
            self.reads += 1
            self.samples += outcome.samples
            self.bases += sum(len(call.sequence) for call in outcome.calls)
            self._part_bytes += self._bytes_a_read
        elif isinstance(outcome, Skipped):
            self.skipped_reads += outcome.reads
            if entry := self.skips.add(outcome):
                logger.warning("skipped %s", entry)
        elif isinstance(outcome, Opened):
            self._bytes_a_read = outcome.part.size / max(outcome.reads, 1)
        elif isinstance(outcome, Finished):
            self._done_bytes += outcome.part.size
            self._part_bytes = 0
        if time.monotonic() - self._reported > REPORT_SECONDS:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if self._on_progress:
            done = self._done_bytes + self._part_bytes
            fraction = min(done / self.total_bytes, 1) if self.total_bytes else None
            self._on_progress(
                Progress(self.reads, self.bases, self.samples, self.skipped_reads, fraction)
            )
