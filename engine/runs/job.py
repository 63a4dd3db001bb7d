"""What a run to a stream and a run to a folder have in common."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields
from threading import Event

from ..basecaller import Basecaller
from ..calls import Call
from ..errors import OutputError, UsageError, first_line
from ..readers import Part, ReaderProcess
from ..reads import Read, Skipped
from ..settings import Settings
from ..tally import Progress
from ..writers.header import Header
from ..writers.records import RecordFormat
from ..writers.text import read_name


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
        if not (0 <= self.min_qscore <= 100 and self.max_reads >= 0):
            raise UsageError(
                "the least qscore must be from 0 to 100, and the most reads not negative"
            )

    def passes(self, call: Call) -> bool:
        return bool(call.sequence) and call.mean_qscore >= self.min_qscore

    def check(self, settings: Settings) -> None:
        if settings.reference and not self.records.is_sam:
            raise UsageError("alignments need BAM or SAM output")

    def header(self, caller: Basecaller) -> Header:
        reference = caller.finisher.reference
        return Header(
            self.command, caller.hardware.gpu_names, reference.contigs if reference else {}
        )


@dataclass(frozen=True)
class Hooks:
    on_progress: Callable[[Progress], None] | None = None
    cancel: Event | None = None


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

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def add_called(self, calls: list[Call], samples: int, job: Job) -> None:
        passed = sum(map(job.passes, calls))
        self.input_reads += 1
        self.called_reads += 1
        self.extra_split_records += len(calls) - 1
        self.passed_records += passed
        self.failed_records += len(calls) - passed
        self.bases += sum(len(call.sequence) for call in calls)
        self.samples += samples

    def add_duplicate(self) -> None:
        self.input_reads += 1
        self.duplicate_reads += 1

    def with_skips(self, skips: Iterable[Skipped]) -> "Counts":
        reads = sum(skipped.reads for skipped in skips)
        return self + Counts(input_reads=reads, skipped_reads=reads)


@dataclass(frozen=True, slots=True)
class Duplicate:
    """A read whose id came earlier."""

    index: int


class SeenIds:
    """A set that spills to a temporary file, so that memory does not grow with the run."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID")
        self.count = 0

    def add(self, name: str) -> bool:
        """Whether it is new."""
        digest = hashlib.blake2b(name.encode(), digest_size=16).digest()
        new = self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", (digest,)).rowcount
        self.count += new
        return bool(new)

    def close(self) -> None:
        self._database.close()


def job_outcomes(
    caller: Basecaller,
    reader: ReaderProcess,
    parts: Iterable[Part | Skipped],
    job: Job,
    seen: SeenIds,
    cancel: Event | None,
) -> closing[Generator[object]]:
    """The caller's outcomes, with each id called once and no more reads than the job allows."""

    def items() -> Iterator[object]:
        for item in reader.read(parts):
            if isinstance(item, Read) and 0 < job.max_reads <= seen.count:
                return
            callable_read = isinstance(item, Read) and caller.model_for(
                item.run and item.run.chemistry
            )
            if isinstance(item, Read) and callable_read and not seen.add(read_name(item.read_id)):
                yield Duplicate(item.index)
            else:
                yield item

    return closing(caller.outcomes(items(), cancel))


@contextmanager
def output_errors(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else first_line(error)
        raise OutputError(f"cannot write to {place}: {cause}") from error
    except sqlite3.Error as error:
        raise OutputError(f"cannot keep read ids in the temporary folder: {error}") from error
