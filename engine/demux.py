"""Sorts existing calls into a file for each barcode."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from .call_files import SAM_SUFFIXES, call_files, call_suffix, read_calls, reading_calls
from .calls import PHRED_VALUES, Barcode, frames_of_bases, mean_qscore
from .errors import InputError
from .files import building_folder
from .finish import Finisher
from .htslib import import_pysam, parse_record
from .reads import RunInfo
from .writers.header import barcode_fields
from .writers.summary import UNCLASSIFIED

logger = logging.getLogger(__name__)

_TAG = re.compile(r"\w\w:[AifZHB]:")


def _folder_name(barcode: Barcode | None) -> str:
    return barcode.folder if barcode else UNCLASSIFIED


def _retag(
    fields: list[str], barcode: Barcode | None, kept: slice, qualities: str | None, length: int
) -> list[str]:
    """SAM tags as they must read once the barcode is known and `kept` is all that is left."""
    tags = {field[:2]: field[3:] for field in fields}
    if earlier := tags.pop("BC", None):
        tags["RG"] = tags.get("RG", "").removesuffix(f"_{earlier[2:]}")
    if barcode:
        tags["BC"] = f"Z:{barcode.label}"
        tags["RG"] = tags.get("RG", "") and f"{tags['RG']}_{barcode.label}"
    if kept != slice(0, length):
        if "MM" in tags:
            raise ValueError("trimming would misplace its modified bases: use --no-trim")
        if "qs" in tags and qualities:
            tags["qs"] = f"f:{mean_qscore(qualities.encode().translate(PHRED_VALUES)):g}"
        start, end, duration = (tags.pop(name, "") for name in ("ts", "ns", "du"))
        # Without a move table there is no telling where in the signal the rest lies.
        if "mv" in tags:
            stride, *entries = tags["mv"].split(",")[1:]
            frames = frames_of_bases(np.array(entries, np.uint8), kept.start, kept.stop)
            tags["mv"] = ",".join(["B:c", stride, *entries[frames]])
            first = int((start or "i:0")[2:])
            last = first + frames.stop * int(stride)
            tags["ts"], tags["ns"] = f"i:{first + frames.start * int(stride)}", f"i:{last}"
            if duration and end and int(end[2:]):
                duration = f"f:{float(duration[2:]) * last / int(end[2:]):.9g}"
        tags["du"] = duration
    return [f"{name}:{value}" for name, value in tags.items() if value]


def _demux_fastx(files: list[Path], finisher: Finisher, folder: Path) -> Iterator[str]:
    with ExitStack() as stack:
        outputs: dict[str, Any] = {}
        for file in files:
            for record in read_calls(file):
                flow_cell = re.search(r"(?:flow_cell_id=|PU:Z:)(\S+)", record.comment)
                found, start, end = finisher.examine(
                    record.sequence, RunInfo(flow_cell_id=flow_cell[1] if flow_cell else "")
                )
                kept, name = slice(start, end), _folder_name(found.barcode)
                qualities = None if record.qualities is None else record.qualities[kept]
                fields, comment = record.comment.split("\t")[1:], record.comment
                if comment[:1] == "\t" and all(map(_TAG.match, fields)):
                    with reading_calls(file):
                        comment = "\t".join(
                            [
                                "",
                                *_retag(
                                    fields, found.barcode, kept, qualities, len(record.sequence)
                                ),
                            ]
                        )
                target = f"{name}.{'fasta' if qualities is None else 'fastq'}"
                if target not in outputs:
                    outputs[target] = stack.enter_context(
                        (folder / target).open("w", encoding="utf-8")
                    )
                body = f"{record.name}{comment}\n{record.sequence[kept]}\n"
                outputs[target].write(
                    f">{body}" if qualities is None else f"@{body}+\n{qualities}\n"
                )
                yield name


def _demux_sam(files: list[Path], finisher: Finisher, folder: Path) -> Iterator[str]:
    pysam = import_pysam()
    groups: dict[str, dict[str, str]] = {}
    programs: dict[str, dict[str, str]] = {}
    for file in files:
        with reading_calls(file), pysam.AlignmentFile(str(file), check_sq=False) as records:
            if records.header.nreferences:
                raise InputError(f"{file} is aligned: demultiplex first, and then align")
            header: Any = records.header.to_dict()
        groups |= {group["ID"]: group for group in header.get("RG", [])}
        programs |= {program["ID"]: program for program in header.get("PG", [])}
    runs = {
        name: RunInfo(flow_cell_id=_stated(group, "PU"), device_id=_stated(group, "PM"))
        for name, group in groups.items()
    }
    with ExitStack() as stack:
        outputs: dict[str, Any] = {}
        for file in files:
            for line in _sam_lines(file):
                cells = line.split("\t")
                sequence, has_qualities = (
                    cells[9].strip("*"),
                    cells[10] != "*" or len(cells[9].strip("*")) == 1,
                )
                group = next((cell[5:] for cell in cells[11:] if cell.startswith("RG:Z:")), "")
                found, start, end = finisher.examine(sequence, runs.get(group))
                kept, name = slice(start, end), _folder_name(found.barcode)
                qualities = cells[10][kept] if has_qualities else None
                with reading_calls(file):
                    tags = _retag(cells[11:], found.barcode, kept, qualities, len(sequence))
                if name not in outputs:
                    table = {"HD": {"VN": "1.6", "SO": "unknown"}, "PG": list(programs.values())}
                    table["RG"] = _groups_for(name, groups, runs, finisher)
                    outputs[name] = stack.enter_context(
                        pysam.AlignmentFile(str(folder / f"{name}.bam"), "wb", header=table)
                    )
                text = "\t".join([*cells[:9], sequence[kept] or "*", qualities or "*", *tags])
                outputs[name].write(parse_record(text, outputs[name].header))
                yield name


def _stated(group: dict[str, str], key: str) -> str:
    return "" if group.get(key) == "unknown" else group.get(key, "")


def _sam_lines(file: Path) -> Iterator[str]:
    pysam = import_pysam()
    with reading_calls(file), pysam.AlignmentFile(str(file), check_sq=False) as records:
        for record in records.fetch(until_eof=True):
            yield record.to_string()


def _groups_for(
    name: str, groups: dict[str, dict[str, str]], runs: dict[str, RunInfo], finisher: Finisher
) -> list[dict[str, str]]:
    found = {}
    for group_id, group in groups.items():
        if "bk" in group:
            group_id = group_id.removesuffix(f"_{group['bk']}_{group.get('SM')}").removesuffix(
                f"_{group.get('al')}"
            )
            group = {
                key: value for key, value in group.items() if key not in ("SM", "al", "BC", "bk")
            }
        for barcode in (None, *finisher.barcodes(runs.get(group["ID"], RunInfo()))):
            if _folder_name(barcode) == name:
                own_id = f"{group_id}_{barcode.label}" if barcode else group_id
                found[own_id] = (
                    group | {"ID": own_id} | (barcode_fields(barcode) if barcode else {})
                )
    return list(found.values())


def demultiplex(inputs: Iterable[Path], finisher: Finisher, output: Path) -> Counter[str]:
    """SAM and BAM give BAM; FASTQ and FASTA keep their format. Returns the reads by barcode."""
    files = [file for path in inputs for file in call_files(path)]
    with building_folder(output) as folder:
        counts = Counter(
            _demux_sam(
                [file for file in files if call_suffix(file) in SAM_SUFFIXES], finisher, folder
            )
        )
        counts.update(
            _demux_fastx(
                [file for file in files if call_suffix(file) not in SAM_SUFFIXES], finisher, folder
            )
        )
        if not counts:
            raise InputError("the input holds no reads")
    if counts[UNCLASSIFIED] > 0.9 * counts.total():
        logger.warning(
            "nearly all reads are unclassified: is the kit right, and are the reads untrimmed?"
        )
    return counts
