"""A call as SAM, FASTQ or FASTA text. BAM is made from the SAM."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from ..calls import PHRED_LETTERS, Alignment, Call, Strand
from ..errors import UsageError
from ..reads import UNKNOWN_RUN
from ..support.fastx import reverse_complement
from .header import iso_time, read_group_id
from .text import field, read_name, word

FORMATS = ("bam", "sam", "fastq", "fasta")
HEADER_STYLES = ("tags", "minknow")
UNMAPPED, REVERSE, SECONDARY, SUPPLEMENTARY = 4, 16, 256, 2048


def _start_time(call: Call) -> str:
    time = (call.source.run or UNKNOWN_RUN).start_time
    with suppress(OverflowError):
        time += timedelta(seconds=call.start_seconds)
    return iso_time(time)


def _integer(value: int) -> int:
    """A damaged file can hold numbers that BAM cannot."""
    return value if 0 <= value < 2**31 else -1


def move_table(call: Strand) -> str:
    """The mv tag's type and value."""
    text = np.full((len(call.moves), 2), ord(","), np.uint8)
    text[:, 1] = call.moves + ord("0")
    return f"B:c,{call.stride}{text.tobytes().decode()}"


def tags(call: Call, moves: bool) -> str:
    read = call.source
    found = [
        f"qs:f:{call.mean_qscore:g}",
        f"du:f:{call.seconds(call.signal_end):.9g}",
        f"ns:i:{call.signal_end}",
        f"ts:i:{call.signal_start}",
        f"mx:i:{_integer(read.mux)}",
        f"ch:i:{_integer(read.channel)}",
        f"st:Z:{_start_time(call)}",
        f"rn:i:{-1 if call.parent_id else _integer(read.read_number)}",
        f"fn:Z:{field(read.path.name if read.path else '')}",
    ]
    if read.calibration and math.isfinite(sum(read.calibration)):
        offset, scale = read.calibration
        found += [f"sm:f:{(call.shift + offset) * scale:.7g}", f"sd:f:{call.scale * scale:.7g}"]
    found += [
        f"sv:Z:{call.scaling}",
        "dx:i:0",
        f"RG:Z:{read_group_id(read.run or UNKNOWN_RUN, call.model, call.barcode)}",
        f"po:Z:{field(read.pore_type)}",
        f"er:Z:{field(read.end_reason)}",
        f"me:i:{max(_integer(read.minknow_events), 0)}",
    ]
    if call.parent_id:
        found += [f"pi:Z:{read_name(call.parent_id)}", f"sp:i:{call.split_offset}"]
    if call.barcode:
        found.append(f"BC:Z:{call.barcode.label}")
    if moves:
        found.append(f"mv:{move_table(call)}")
    return "\t".join(found)


def _minknow_comment(call: Call) -> str:
    run = call.source.run or UNKNOWN_RUN
    fields = {
        "runid": word(run.run_id),
        "read": call.source.read_number,
        "ch": call.source.channel,
        "start_time": _start_time(call),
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


def _aligned_lines(call: Call, name: str, qualities: str, call_tags: str) -> str:
    """Every record is soft-clipped, so that the move table holds for each that has a sequence."""
    parts = [hit for hit in call.alignments if not hit.secondary]
    length, lines = len(call.sequence), []
    for number, hit in enumerate(call.alignments):
        flag = REVERSE * hit.reverse + (
            SECONDARY if hit.secondary else SUPPLEMENTARY * (number > 0)
        )
        if hit.secondary:
            bases = "*\t*"
        elif hit.reverse:
            bases = f"{reverse_complement(call.sequence)}\t{qualities[::-1]}"
        else:
            bases = f"{call.sequence}\t{qualities}"
        own_tags = f"NM:i:{hit.edit_distance}\ttp:A:{'S' if hit.secondary else 'P'}"
        own_tags += f"\tMD:Z:{hit.differences}"
        if len(parts) > 1 and not hit.secondary:
            own_tags += "\tSA:Z:" + "".join(
                _supplement(other, length) for other in parts if other is not hit
            )
        place = (
            f"{hit.contig}\t{hit.start + 1}\t{hit.mapping_quality}\t{_clipped_cigar(hit, length)}"
        )
        lines.append(f"{name}\t{flag}\t{place}\t*\t0\t0\t{bases}\t{call_tags}\t{own_tags}\n")
    return "".join(lines)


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

    def __post_init__(self) -> None:
        if self.kind not in FORMATS or self.header_style not in HEADER_STYLES:
            raise UsageError(
                f"the format is one of {FORMATS}, and the header style one of {HEADER_STYLES}"
            )
        if self.header_style == "minknow" and (self.is_sam or self.moves):
            raise UsageError(
                "MinKNOW's headers are for FASTQ or FASTA, and cannot hold a move table"
            )

    @property
    def is_sam(self) -> bool:
        return self.kind in ("bam", "sam")

    def text(self, call: Call) -> str:
        name = read_name(call.read_id)
        qualities = call.qualities.translate(PHRED_LETTERS).decode()
        if self.header_style == "minknow":
            title = f"{name} {_minknow_comment(call)}"
        else:
            call_tags = tags(call, self.moves)
            title = f"{name}\t{call_tags}"
            if self.is_sam and call.alignments:
                return _aligned_lines(call, name, qualities, call_tags)
            if self.is_sam:
                bases = f"{call.sequence or '*'}\t{qualities or '*'}"
                return f"{name}\t{UNMAPPED}\t*\t0\t0\t*\t*\t0\t0\t{bases}\t{call_tags}\n"
        if self.kind == "fasta":
            return f">{title}\n{call.sequence}\n"
        return f"@{title}\n{call.sequence}\n+\n{qualities}\n"
