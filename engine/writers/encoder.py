"""Turns a batch of calls into the bytes that a stream or a run folder takes."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..calls import Barcode, Call
from ..reads import UNKNOWN_RUN, RunInfo
from .bam import END_MARKER, bam_header, in_blocks
from .header import Header, read_group_id
from .records import RecordFormat
from .summary import summary_row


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
    records: list[tuple[int, str, bytes, bytes, bytes]] = field(default_factory=list)
    """Each with its read's row, its group, its bytes, and its summary round the file's number."""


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
    def _kept(self, calls: list[list[Call]]) -> list[Call]:
        """Given a least qscore, the records that fail are left out."""
        return [
            call for parts in calls for call in parts if not self.min_qscore or self.passes(call)
        ]

    def _summary(self, calls: list[Call]) -> bytes:
        return b""

    def __call__(self, calls: list[list[Call]]) -> tuple[bytes, bytes]:
        """The records, and any rows of a summary."""
        kept, numbers = self._kept(calls), self.header.contig_numbers
        data = b"".join([self.records.encode(call, numbers) for call in kept])
        return self.framed(data), self._summary(kept)


class SummarisingEncoder(StreamEncoder):
    def _summary(self, calls: list[Call]) -> bytes:
        aligned = bool(self.header.contigs)
        rows = (summary_row(call, self.passes(call), self.barcoded, aligned) for call in calls)
        return "".join(map("0".join, rows)).encode()


class FolderEncoder(Encoder):
    def __call__(self, calls: list[list[Call]]) -> Entries:
        entries, numbers = Entries(), self.header.contig_numbers
        keys: dict[tuple[bool, str | None], str] = {}
        for row, parts in enumerate(calls):
            for call in parts:
                # A batch has one run and one model.
                passed, barcode = self.passes(call), call.barcode
                if (key := keys.get(short := (passed, barcode and barcode.label))) is None:
                    run = call.source.run or UNKNOWN_RUN
                    key = keys[short] = f"{passed} {read_group_id(run, call.model, barcode)}"
                    entries.groups[key] = Group(passed, run, call.model, call.stride, barcode)
                before, after = summary_row(call, passed, self.barcoded, bool(numbers))
                data = self.records.encode(call, numbers)
                entries.records.append((row, key, data, before.encode(), after.encode()))
        return entries
