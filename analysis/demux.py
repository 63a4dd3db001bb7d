"""Sorts existing calls into a file for each barcode."""

import gzip
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from ..engine.calls import Barcode
from ..engine.errors import InputError
from ..engine.finish import FEW_CLASSIFIED, FEW_CLASSIFIED_WARNING, Finisher
from ..engine.reads import RunInfo
from ..engine.support.fastx import Record, read_fastx
from ..engine.support.files import building_folder
from ..engine.support.htslib import import_pysam, parse_record
from ..engine.support.version import __version__
from ..engine.writers.spools import Spools
from ..engine.writers.summary import UNCLASSIFIED
from .annotations import Group, Tags, Words, annotations_of, regrouped
from .call_files import SAM_SUFFIXES, call_files, call_suffix, open_sam, reading_calls

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Sorted:
    bin: str
    earlier: Barcode | None
    barcode: Barcode | None
    """The very object `earlier`, if that answer stands as it was written."""
    sequence: str
    qualities: str | None


@cache
def _run(flow_cell: str, position: str) -> RunInfo:
    flow_cell, position = ("" if text == "unknown" else text for text in (flow_cell, position))
    return RunInfo(flow_cell_id=flow_cell, device_id=position)


class _Sorter:
    def __init__(self, finisher: Finisher) -> None:
        assert finisher.kit
        self._finisher, self._kit = finisher, finisher.kit
        self._listed = cache(lambda run: {b.name: b for b in finisher.barcodes(run)})
        self.counts: Counter[str] = Counter()
        self.kept_answers = 0

    def _is_of_the_kit(self, barcode: Barcode) -> bool:
        return barcode.kit in ("", self._kit.name)

    def _renamed(self, earlier: Barcode, run: RunInfo) -> Barcode:
        """A sample sheet has the last word on aliases, so that no two samples come to share one."""
        if not (self._finisher.has_sample_sheet and earlier.name and self._is_of_the_kit(earlier)):
            return earlier
        return self._listed(run).get(earlier.name) or replace(earlier, alias="")

    def _bin(self, barcode: Barcode | None) -> str:
        if barcode is None:
            return UNCLASSIFIED
        # Another kit's barcode01 is another sample.
        name = barcode.folder if self._is_of_the_kit(barcode) else barcode.label
        return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:200]

    def __call__(self, record: Record, notes: Tags | Words, group: Group) -> _Sorted:
        """Classifies and trims a read, and brings its `notes` up to date."""
        run = _run(group.get("PU") or notes.flow_cell, group.get("PM", ""))
        found, start, end = self._finisher.examine(record.sequence, run)
        earlier, barcode = notes.barcode(group), found.barcode
        if earlier:
            own = self._is_of_the_kit(earlier)
            if not (found.sure or earlier.name in found.seen if own else barcode and found.sure):
                # Its barcode was trimmed off, so the earlier answer is the only one there can be.
                self.kept_answers += 1
                barcode, start, end = self._renamed(earlier, run), 0, len(record.sequence)
            elif barcode and own and earlier.name == barcode.name:
                barcode = replace(barcode, alias=self._renamed(earlier, run).alias)
        if barcode is not earlier:
            notes.relabel(earlier, barcode)
        if end - start < len(record.sequence):
            notes.trim(record, start, end)
        self.counts[name := self._bin(barcode)] += 1
        qualities = record.qualities and record.qualities[start:end]
        return _Sorted(name, earlier, barcode, record.sequence[start:end], qualities)


def _demux_fastx(files: list[Path], sort: _Sorter, folder: Path) -> None:
    spools, path_of = Spools(), cache(folder.joinpath)
    for file in files:
        for record in read_fastx(file):
            with reading_calls(file):
                read = sort(record, notes := annotations_of(record), {})
            body = f"{record.name}{notes}\n{read.sequence}\n"
            if read.qualities is None:
                spools.write(path_of(f"{read.bin}.fasta"), f">{body}")
            else:
                spools.write(path_of(f"{read.bin}.fastq"), f"@{body}+\n{read.qualities}\n")
    spools.flush()


def _sam_header(file: Path) -> dict[str, Any]:
    with open_sam(file) as records:
        if records.header.nreferences:
            raise InputError(f"{file} is aligned: demultiplex first, and then align")
        return records.header.to_dict()


def _sam_rows(file: Path) -> Iterator[list[str]]:
    with open_sam(file) as records:
        for record in records.fetch(until_eof=True):
            yield record.to_string().split("\t")


def _shared_header(headers: list[dict[str, Any]]) -> dict[str, Any]:
    """The inputs' programs and comments, and then this program."""
    own = {"ID": "demux", "PN": "catcaller", "VN": __version__}
    listed = [program for header in headers for program in header.get("PG", [])]
    programs: dict[str, dict[str, str]] = {}
    for program in [*{str(program): program for program in listed}.values(), own]:
        names = (f"{program['ID']}.{n}" if n else program["ID"] for n in count())
        name = next(name for name in names if name not in programs)
        programs[name] = program | {"ID": name}
    comments = dict.fromkeys(comment for header in headers for comment in header.get("CO", []))
    return {"HD": {"VN": "1.6", "SO": "unknown"}, "PG": [*programs.values()], "CO": [*comments]}


def _demux_sam(files: list[Path], sort: _Sorter, folder: Path) -> None:
    """A bin's read groups are known only at the end, so its records wait in a gzipped spool."""
    headers = list(map(_sam_header, files))
    spools, path_of = Spools(partial(gzip.compress, compresslevel=1)), cache(folder.joinpath)
    bins: dict[str, dict[str, Group]] = defaultdict(dict)
    for file, header in zip(files, headers, strict=True):
        groups = {group["ID"]: group for group in header.get("RG", [])}
        for cells in _sam_rows(file):
            sequence, tags = cells[9].strip("*"), Tags.of(cells[11:])
            qualities = cells[10] if cells[10] != "*" or len(sequence) == 1 else None
            group = groups.get(tags.get("RG"), {})
            with reading_calls(file):
                read = sort(Record(cells[0], sequence, qualities), tags, group)
            own_groups, group_id = bins[read.bin], tags.get("RG")
            if group_id and group_id not in own_groups:
                own_groups[group_id] = regrouped(group, group_id, read.earlier, read.barcode)
            line = "\t".join([*cells[:9], read.sequence or "*", read.qualities or "*"])
            spools.write(path_of(f"{read.bin}.spool"), f"{line}{tags}\n")
    spools.flush()
    shared = _shared_header(headers)
    for name, own_groups in bins.items():
        header, spool = shared | {"RG": [*own_groups.values()]}, folder / f"{name}.spool"
        with (
            gzip.open(spool, "rt", encoding="utf-8", newline="\n") as lines,
            import_pysam().AlignmentFile(str(folder / f"{name}.bam"), "wb", header=header) as bam,
        ):
            for line in lines:
                bam.write(parse_record(line[:-1], bam.header))
        spool.unlink()


def demultiplex(inputs: Iterable[Path], finisher: Finisher, output: Path) -> Counter[str]:
    """SAM and BAM give BAM; FASTQ and FASTA keep their format. Returns the reads by barcode."""
    files, sort = call_files(inputs), _Sorter(finisher)
    with building_folder(output) as folder:
        _demux_sam([file for file in files if call_suffix(file) in SAM_SUFFIXES], sort, folder)
        _demux_fastx(
            [file for file in files if call_suffix(file) not in SAM_SUFFIXES], sort, folder
        )
        if not sort.counts:
            raise InputError("the input holds no reads")
    if sort.kept_answers:
        message = "%d reads keep the barcode that they came with, as their bases show none to redo"
        logger.warning(message, sort.kept_answers)
    if sort.counts[UNCLASSIFIED] > (1 - FEW_CLASSIFIED) * sort.counts.total():
        logger.warning("%s, and are the reads untrimmed?", FEW_CLASSIFIED_WARNING)
    return sort.counts
