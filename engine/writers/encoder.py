"""Turns a batch of calls into the bytes that a stream or a run folder takes."""

import itertools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..calls import Barcode, Call
from ..reads import UNKNOWN_RUN, RunInfo
from .bam import END_MARKER, bam_header, in_blocks
from .header import Header, read_group_id
from .records import RecordFormat
from .summary import summary_rows


class Group(NamedTuple):
    """What the records of one file of a run folder have in common."""

    passed: bool
    run: RunInfo
    model: str
    stride: int
    barcode: Barcode | None


@dataclass
class Entries:
    """A batch's records for a run folder."""

    groups: dict[str, Group] = field(default_factory=dict)
    records: list[tuple[int, str, int, tuple[bytes, bytes]]] = field(default_factory=list)
    """Each with its read's row, its group, its size, and its summary round the file's number."""
    data: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    """The records end to end. An array crosses between processes without holding the GIL."""


@dataclass(frozen=True)
class Encoder:
    records: RecordFormat
    header: Header
    min_qscore: float
    barcoded: bool
    compress: bool = True
    """For BAM to a stream."""

    def passes(self, call: Call) -> bool:
        return bool(call.sequence) and call.mean_qscore >= self.min_qscore

    def opening(self, read_groups: list[str]) -> bytes:
        """What a file begins with, before any compression."""
        text = self.header.text(read_groups) if self.records.is_sam else ""
        return bam_header(text, self.header.contigs) if self.records.is_binary else text.encode()

    def framed(self, data: bytes) -> bytes:
        if self.records.is_binary:
            return in_blocks(data, self.compress and self.records.kind == "bam")
        return in_blocks(data) if self.records.compress else data

    @property
    def ending(self) -> bytes:
        return END_MARKER if self.records.is_binary or self.records.compress else b""


class StreamEncoder(Encoder):
    def _summary(self, calls: list[Call], verdicts: list[bool]) -> bytes:
        return b""

    def __call__(
        self, calls: list[Call], verdicts: list[bool], rows: list[int]
    ) -> tuple[bytes, bytes]:
        """The records, and any rows of a summary. Given a least qscore, fails are left out."""
        if self.min_qscore:
            calls, verdicts = list(itertools.compress(calls, verdicts)), [True] * sum(verdicts)
        data = b"".join(self.records.encode(calls, self.header.contig_numbers))
        return self.framed(data), self._summary(calls, verdicts)


class SummarisingEncoder(StreamEncoder):
    def _summary(self, calls: list[Call], verdicts: list[bool]) -> bytes:
        aligned = bool(self.header.contigs)
        return b"".join(map(b"0".join, summary_rows(calls, verdicts, self.barcoded, aligned)))


class FolderEncoder(Encoder):
    def __call__(self, calls: list[Call], verdicts: list[bool], rows: list[int]) -> Entries:
        numbers = self.header.contig_numbers
        groups, keys, known = {}, [], {}
        for call, passed in zip(calls, verdicts, strict=True):
            # A batch has one run and one model.
            barcode = call.barcode
            if (key := known.get(short := (passed, barcode and barcode.label))) is None:
                run = call.source.run or UNKNOWN_RUN
                key = known[short] = f"{passed} {read_group_id(run, call.model, barcode)}"
                groups[key] = Group(passed, run, call.model, call.stride, barcode)
            keys.append(key)
        summaries = summary_rows(calls, verdicts, self.barcoded, bool(numbers))
        encoded = self.records.encode(calls, numbers)
        records = list(zip(rows, keys, map(len, encoded), summaries, strict=True))
        return Entries(groups, records, np.frombuffer(b"".join(encoded), np.uint8))
