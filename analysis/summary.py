"""A sequencing summary, made from what existing calls say of themselves."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..engine.calls import PHRED_VALUES, mean_qscore
from ..engine.support.fastx import Record, read_fastx
from ..engine.writers.summary import UNCLASSIFIED, summary_header
from ..engine.writers.text import cell
from .annotations import Group, Tags, Words, annotations_of
from .call_files import STANDARD_INPUT, call_files, is_sam, open_sam, reading_calls
from .stored import NOT_PRIMARY, as_called, cells_of

_UNALIGNED = "\t*\t-1\t-1\t*\t0\t-1"
_TAGS_OF_WORDS = {"ch": "ch", "start_time": "st", "parent_read_id": "pi"}
_FAIL_FOLDER = re.compile(r"([a-z]+_)?fail")


@lru_cache(256)
def _described(description: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(\S*)", description))


def _seconds(text: str) -> float:
    if not text:
        return math.nan
    time = datetime.fromisoformat(text)
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


_run_start = lru_cache(256)(_seconds)


def _as_tags(words: Words) -> tuple[Tags, Group]:
    tags = Tags({tag: f"Z:{words.get(key)}" for key, tag in _TAGS_OF_WORDS.items()})
    described = f"runid={words.get('runid')} experiment_id={words.get('protocol_group_id')}"
    return tags, {"DS": described, "LB": words.get("sample_id") or words.get("sampleid")}


def _row(read: Record, notes: Tags | Words, group: Group, least: float) -> str:
    barcode = notes.barcode(group)
    if isinstance(notes, Words):
        notes, group = _as_tags(notes)
    get, run = notes.get, _described(group.get("DS", ""))
    began = run.get("acquisition_start_time") or group.get("DT") or get("DT")
    start, duration = _seconds(get("st")) - _run_start(began), float(get("du") or "nan")
    first = int(get("ts")) if get("ts").isdecimal() else 0
    end = int(get("ns") or 0)
    skipped = duration * first / end if end else 0
    stride = int(run.get("model_stride") or "".join(get("mv").split(",", 2)[1:2]) or 0)
    qscore = float(
        get("qs") or mean_qscore((read.qualities or "").encode().translate(PHRED_VALUES))
    )
    passed = "TRUE" if read.sequence and qscore >= least else "FALSE"
    file, run_id = cell(get("fn") or get("f5")), run.get("runid") or get("RG").partition("_")[0]
    sample = f"{UNCLASSIFIED}\tna\t{UNCLASSIFIED}\tunknown\t0"
    if barcode:
        score = "".join(get("bi").split(",", 2)[1:2]) or "nan"
        sample = f"{cell(barcode.folder)}\tna\t{cell(barcode.name)}\t{cell(barcode.kit)}\t{score}"
    return (
        f"{file}\t0\t{cell(get('pi') or read.name)}\t{cell(read.name)}\t{cell(run_id)}"
        f"\t{int(get('ch') or 0)}\t{int(get('mx') or 0)}\t{int(get('me') or 0)}"
        f"\t{start:.5f}\t{duration:.5f}\t{passed}\t{start + skipped:.5f}"
        f"\t{(end - first) // stride if stride else 0}\t{duration - skipped:.5f}"
        f"\t{len(read.sequence)}\t{qscore:.3f}\t{cell(get('po'))}"
        f"\t{cell(run.get('experiment_id', ''))}\t{cell(group.get('LB', ''))}\t{cell(get('er'))}"
        f"\t{file}\t{sample}"
    )


def _alignment(record: Any) -> str:
    if record.is_unmapped:
        return _UNALIGNED
    counts = record.get_cigar_stats()[0]
    columns = counts[0] + counts[1] + counts[2] + counts[7] + counts[8]
    identity = 1 - counts[10] / columns if columns and record.has_tag("NM") else -1
    place = f"{cell(record.reference_name)}\t{record.reference_start}\t{record.reference_end}"
    return f"\t{place}\t{'+-'[record.is_reverse]}\t{record.mapping_quality}\t{identity:.5f}"


def _rows(file: Path, least: float, aligned: bool) -> Iterator[str]:
    if any(_FAIL_FOLDER.fullmatch(name) for name in file.absolute().parts[-3:-1]):
        least = math.inf
    if not is_sam(file):
        with reading_calls(file):
            for read in read_fastx(file):
                yield f"{_row(read, annotations_of(read), {}, least)}{_UNALIGNED * aligned}\n"
        return
    with open_sam(file) as records:
        groups = {group["ID"]: group for group in records.header.to_dict().get("RG", [])}
        for record in records.fetch(until_eof=True):
            if not record.flag & NOT_PRIMARY:
                read, tags = as_called(cells_of(record))
                row = _row(read, tags, groups.get(tags.get("RG"), {}), least)
                yield f"{row}{_alignment(record)}\n" if aligned else f"{row}\n"


def _may_be_aligned(file: Path) -> bool:
    if file == STANDARD_INPUT or not is_sam(file):
        return file == STANDARD_INPUT
    with open_sam(file) as records:
        return bool(records.header.nreferences)


def summary_lines(inputs: Iterable[Path], min_qscore: float = 0) -> Iterator[str]:
    """The header, and a row a read. Those in a run's fail folder count as failed."""
    files = call_files(inputs)
    aligned = any(map(_may_be_aligned, files))
    yield summary_header(True, aligned)
    for file in files:
        yield from _rows(file, min_qscore, aligned)
