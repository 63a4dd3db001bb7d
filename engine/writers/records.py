"""A call as structured records, and those as BAM, SAM, FASTQ or FASTA."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ...ext.decimals import significant
from ...ext.records import bam_record, iso_time, tag_text
from ..calls import PHRED_LETTERS, Alignment, Call, Strand
from ..errors import UsageError
from ..reads import UNKNOWN_RUN
from ..support.fastx import reverse_complement
from .header import read_group_id
from .text import are_read_names, field, read_name, word

FORMATS = ("bam", "sam", "cram", "fastq", "fasta")
HEADER_STYLES = ("tags", "minknow")
UNMAPPED, REVERSE, SECONDARY, SUPPLEMENTARY = 4, 16, 256, 2048
TOO_LARGE = 2**31
"""A damaged file can hold numbers that BAM cannot."""

Tags = list[tuple[str, Any]]
"""Such as ("qs:f", 9.5). The types are i, f, Z, A, and B for bytes of 0 to 127."""


class Record(NamedTuple):
    name: str
    sequence: str
    qualities: bytes
    tags: Tags
    flag: int = UNMAPPED
    contig: str = "*"
    position: int = -1
    """From 0."""
    mapping_quality: int = 0
    cigar: str = ""

    def bam(self, contig_numbers: Mapping[str, int]) -> bytes:
        name, sequence, qualities, tags, flag, contig, position, quality, cigar = self
        number = -1 if flag & UNMAPPED else contig_numbers[contig]
        return bam_record(name, flag, number, position, quality, cigar, sequence, qualities, tags)

    def sam(self) -> str:
        place = f"{self.contig}\t{self.position + 1}\t{self.mapping_quality}\t{self.cigar or '*'}"
        bases = f"{self.sequence or '*'}\t{_letters(self.qualities) or '*'}"
        return f"{self.name}\t{self.flag}\t{place}\t*\t0\t0\t{bases}\t{tag_text(self.tags)}\n"


def _letters(qualities: bytes) -> str:
    return qualities.translate(PHRED_LETTERS).decode()


def _start_time(call: Call, run_start: datetime) -> str:
    try:
        return iso_time(run_start + timedelta(0, call.start_seconds))
    except OverflowError:
        return iso_time(run_start)


def _moves(call: Strand) -> tuple[str, bytes]:
    return "mv:B", bytes([call.stride]) + call.moves.tobytes()


def move_table(call: Strand) -> str:
    """The mv tag's type and value, as text."""
    return tag_text([_moves(call)]).removeprefix("mv:")


def _tags(calls: Sequence[Call], moves: bool) -> Iterator[Tags]:
    first = calls[0].source
    run, file = first.run or UNKNOWN_RUN, ("fn:Z", field(first.path.name if first.path else ""))
    groups: dict[str | None, tuple[str, str]] = {}
    for call in calls:
        read, end, label = call.source, call.signal_end, call.barcode and call.barcode.label
        if label not in groups:
            groups[label] = "RG:Z", read_group_id(run, call.model, call.barcode)
        found: Tags = [
            ("qs:f", call.mean_qscore),
            ("du:f", call.seconds(end)),
            ("ns:i", end),
            ("ts:i", call.signal_start),
            ("mx:i", read.mux if 0 <= read.mux < TOO_LARGE else -1),
            ("ch:i", read.channel if 0 <= read.channel < TOO_LARGE else -1),
            ("st:Z", _start_time(call, run.start_time)),
            (
                "rn:i",
                read.read_number
                if 0 <= read.read_number < TOO_LARGE and not call.parent_id
                else -1,
            ),
            file,
        ]
        if read.calibration and math.isfinite(sum(read.calibration)):
            offset, scale = read.calibration
            found += [
                ("sm:f", significant((call.shift + offset) * scale, 7)),
                ("sd:f", significant(call.scale * scale, 7)),
            ]
        found += [
            ("sv:Z", call.scaling),
            ("dx:i", 0),
            groups[label],
            ("po:Z", field(read.pore_type)),
            ("er:Z", field(read.end_reason)),
            ("me:i", read.minknow_events if 0 <= read.minknow_events < TOO_LARGE else 0),
        ]
        if call.parent_id:
            found += [("pi:Z", read_name(call.parent_id)), ("sp:i", call.split_offset)]
        if call.barcode:
            found.append(("BC:Z", label))
        if moves:
            found.append(_moves(call))
        yield found


def _minknow_comment(call: Call) -> str:
    run = call.source.run or UNKNOWN_RUN
    fields = {
        "runid": word(run.run_id),
        "read": call.source.read_number,
        "ch": call.source.channel,
        "start_time": _start_time(call, run.start_time),
        "flow_cell_id": word(run.flow_cell_id),
        "protocol_group_id": word(run.experiment_id),
        "sample_id": word(run.sample_id),
        "parent_read_id": read_name(call.parent_id or call.read_id),
        "basecall_model_version_id": call.model,
    }
    if barcode := call.barcode:
        fields |= {"barcode": barcode.name, "barcode_alias": barcode.folder}
    return " ".join(f"{key}={value}" for key, value in fields.items())


def _clipped_cigar(hit: Alignment, length: int) -> str:
    clips = [f"{bases}S" if bases else "" for bases in (hit.query_start, length - hit.query_end)]
    return hit.cigar.join(clips[::-1] if hit.reverse else clips)


def _aligned(whole: Record, alignments: tuple[Alignment, ...]) -> Iterator[Record]:
    """As by minimap2 -Y, every record has all the bases, so that the move table holds for each."""
    parts, length = [hit for hit in alignments if not hit.secondary], len(whole.sequence)
    for number, hit in enumerate(alignments):
        flag = REVERSE * hit.reverse + (
            SECONDARY if hit.secondary else SUPPLEMENTARY * (number > 0)
        )
        bases = whole.sequence, whole.qualities
        if hit.reverse:
            bases = reverse_complement(whole.sequence), whole.qualities[::-1]
        tags = [
            *whole.tags,
            ("NM:i", hit.edit_distance),
            ("tp:A", "S" if hit.secondary else "P"),
            ("MD:Z", hit.differences),
            *hit.tags,
        ]
        if len(parts) > 1 and not hit.secondary:
            others = (_supplement(other, length) for other in parts if other is not hit)
            tags.append(("SA:Z", "".join(others)))
        place = hit.contig, hit.start, hit.mapping_quality, _clipped_cigar(hit, length)
        yield Record(whole.name, *bases, tags, flag, *place)


def _supplement(hit: Alignment, length: int) -> str:
    """With the CIGAR shortened to one match and one gap, as minimap2 writes it."""
    on_read, on_reference = hit.query_end - hit.query_start, hit.end - hit.start
    gap = on_read - on_reference
    cigar = f"{min(on_read, on_reference)}M" + (
        f"{abs(gap)}{'I' if gap > 0 else 'D'}" if gap else ""
    )
    cigar = _clipped_cigar(replace(hit, cigar=cigar), length)
    strand = "-" if hit.reverse else "+"
    return (
        f"{hit.contig},{hit.start + 1},{strand},{cigar},{hit.mapping_quality},{hit.edit_distance};"
    )


@dataclass(frozen=True)
class RecordFormat:
    kind: str = "bam"
    moves: bool = False
    header_style: str = "tags"
    """For FASTQ and FASTA: SAM tags, which `minimap2 -y` copies, or MinKNOW's key=value words."""
    compress: bool = False
    """For FASTQ and FASTA: gzip, in blocks as by bgzip."""

    def __post_init__(self) -> None:
        if self.kind not in FORMATS or self.header_style not in HEADER_STYLES:
            raise UsageError(
                f"the format is one of {FORMATS}, and the header style one of {HEADER_STYLES}"
            )
        if self.compress and self.is_sam:
            raise UsageError(
                "--compress is for FASTQ and FASTA; BAM and CRAM always are compressed"
            )
        if self.header_style == "minknow" and (self.is_sam or self.moves):
            raise UsageError(
                "MinKNOW's headers are for FASTQ or FASTA, and cannot hold a move table"
            )

    @property
    def is_sam(self) -> bool:
        return self.kind in ("bam", "sam", "cram")

    @property
    def is_binary(self) -> bool:
        """CRAM is made from BAM."""
        return self.kind in ("bam", "cram")

    @property
    def suffix(self) -> str:
        return f".{self.kind}" + ".gz" * self.compress

    def encode(self, calls: Sequence[Call], contig_numbers: Mapping[str, int]) -> list[bytes]:
        """All the records of each call. The calls are of one file, run and model, as a batch's
        are. BAM's records are not yet compressed."""
        if not calls:
            return []
        names = [call.read_id for call in calls]
        names = names if are_read_names(names) else list(map(read_name, names))
        if self.header_style == "minknow":
            return [
                self._fastx(call, f"{name} {_minknow_comment(call)}")
                for call, name in zip(calls, names, strict=True)
            ]
        tagged = zip(calls, names, _tags(calls, self.moves), strict=True)
        if not self.is_sam:
            return [self._fastx(call, f"{name}\t{tag_text(tags)}") for call, name, tags in tagged]
        encoded, is_binary = [], self.is_binary
        for call, name, tags in tagged:
            whole, data = Record(name, call.sequence, call.qualities, tags), b""
            for record in _aligned(whole, call.alignments) if call.alignments else (whole,):
                data += record.bam(contig_numbers) if is_binary else record.sam().encode()
            encoded.append(data)
        return encoded

    def _fastx(self, call: Call, title: str) -> bytes:
        if self.kind == "fasta":
            return f">{title}\n{call.sequence}\n".encode()
        return f"@{title}\n{call.sequence}\n+\n{_letters(call.qualities)}\n".encode()
