"""What a run to a stream and a run to a folder have in common."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from threading import Event
from typing import TypeVar

from ..basecaller import Basecaller
from ..errors import Cancelled, OutputError, UsageError, first_line
from ..pipeline.tally import Counts, Progress
from ..settings import Settings
from ..support.arguments import as_read_ids, check_type
from ..writers.encoder import Encoder
from ..writers.header import Header
from ..writers.records import RecordFormat
from .record_files import Packing

logger = logging.getLogger(__name__)

Encoding = TypeVar("Encoding", bound=Encoder)


@dataclass(frozen=True)
class Job:
    """Which reads to call, and how to write them."""

    records: RecordFormat = field(default_factory=RecordFormat)
    min_qscore: float = 0.0
    read_ids: frozenset[str] | None = None
    max_reads: int = 0
    command: str = "catcaller"
    """For the header's @PG line."""

    def __post_init__(self) -> None:
        check_type("a Job's records", self.records, RecordFormat)
        check_type("min_qscore", self.min_qscore, Real)
        check_type("max_reads", self.max_reads, Integral)
        check_type("command", self.command, str)
        object.__setattr__(self, "min_qscore", float(self.min_qscore))
        object.__setattr__(self, "max_reads", int(self.max_reads))
        if self.read_ids is not None:
            object.__setattr__(self, "read_ids", as_read_ids(self.read_ids))
        if not (0 <= self.min_qscore <= 100 and self.max_reads >= 0):
            raise UsageError(
                "the least qscore must be from 0 to 100, and the most reads not negative"
            )

    def check(self, settings: Settings) -> None:
        if settings.reference and not self.records.is_sam:
            raise UsageError("alignments need BAM, SAM or CRAM output")

    def warn_of_missing(self, counts: "Counts") -> None:
        listed, called = len(self.read_ids or ()), counts.called_reads
        if called < min(listed, self.max_reads or listed):
            logger.warning("%d of the %d listed reads were not called", listed - called, listed)

    def encoder(self, kind: type[Encoding], caller: Basecaller, compress: bool = True) -> Encoding:
        header = Header(self.command, caller.hardware.gpu_names, caller.finisher.contigs)
        return kind(self.records, header, self.min_qscore, bool(caller.finisher.kits), compress)

    def packing(self, caller: Basecaller) -> Packing:
        return Packing(self.records, caller.finisher.contigs, caller.staffing.writers)


@dataclass(frozen=True)
class Hooks:
    on_progress: Callable[[Progress], None] | None = None
    cancel: Event | None = None

    def stop_if_asked(self) -> None:
        if self.cancel and self.cancel.is_set():
            raise Cancelled("stopped on request")


@contextmanager
def output_errors(place: object, hooks: Hooks) -> Iterator[Hooks]:
    """Says that `place` cannot be written. The errors of the hooks that it gives pass as such."""
    theirs: list[BaseException] = []

    def on_progress(progress: Progress) -> None:
        try:
            if hooks.on_progress is not None:
                hooks.on_progress(progress)
        except Exception as error:
            theirs.append(error)
            raise

    try:
        yield replace(hooks, on_progress=on_progress)
    except (OSError, sqlite3.Error) as error:
        if error in theirs:
            raise
        if isinstance(error, sqlite3.Error):
            raise OutputError(f"cannot keep read ids in the temporary folder: {error}") from error
        cause = os.strerror(error.errno) if error.errno else first_line(error)
        raise OutputError(f"cannot write to {place}: {cause}") from error
