"""Sorts existing calls into a file for each barcode."""

import logging
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import astuple, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..engine.calls import Barcode
from ..engine.errors import InputError, UsageError
from ..engine.finish import FEW_CLASSIFIED, FEW_CLASSIFIED_WARNING, Finisher
from ..engine.reads import RunInfo
from ..engine.support.fastx import Record, read_fastx
from ..engine.support.files import building_folder
from ..engine.support.htslib import parse_record
from ..engine.writers.summary import SUMMARY_NAME, UNCLASSIFIED
from .annotations import Group, Tags, Words, annotations_of, regrouped
from .bins import BamBins, TextBins
from .call_files import call_files, is_sam, open_sam, reading_calls
from .stored import NOT_PRIMARY, as_called, cells_of, forget_alignment
from .summary import summary_lines

logger = logging.getLogger(__name__)


_UNMAPPED_CELLS = ["4", "*", "0", "0", "*", "*", "0", "0"]


@dataclass(frozen=True)
class DemuxOptions:
    fastq: bool = False
    """Write SAM, BAM and CRAM input as FASTQ, and not as BAM."""
    compress: bool = False
    """For FASTQ and FASTA."""
    summary: bool = False
    sort: bool = False
    threads: int = 1
    """For compressing and sorting."""
    read_ids: frozenset[str] | None = None
    max_reads: int = 0


@dataclass(slots=True)
class _Sorted:
    earlier: Barcode | None
    barcode: Barcode | None
    """The very object `earlier`, if that answer stands as it was written."""
    sequence: str
    qualities: str | None


@cache
def _run(flow_cell: str, position: str) -> RunInfo:
    flow_cell, position = ("" if text == "unknown" else text for text in (flow_cell, position))
    return RunInfo(flow_cell_id=flow_cell, device_id=position)


@cache
def _bin_name(label: str) -> str:
    """Labels that differ keep names that differ."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", label)[:200]
    return name if name == label else f"{name}_{zlib.crc32(label.encode()):08x}"


class _Sorter:
    """Without a finisher, every read keeps the answer that it has."""

    def __init__(self, finisher: Finisher | None) -> None:
        self._finisher = finisher
        self._barcoding = finisher.barcoding if finisher else None
        self._kits = {"", *(kit.name for kit in finisher.kits)} if finisher else {""}
        self._listed = cache(self._list)
        self._short_names: dict[str, str] = {}
        self.kept_answers = 0

    def _list(self, run: RunInfo) -> dict[tuple[str, str], Barcode]:
        assert self._barcoding
        listed = self._barcoding.barcodes(run)
        plain = (each for each in listed if not self._barcoding.is_shared(each.name))
        return {(each.kit, each.name): each for each in listed} | {("", b.name): b for b in plain}

    def _renamed(self, earlier: Barcode, run: RunInfo) -> Barcode:
        """A sample sheet has the last word on aliases, so that no two samples come to share one."""
        assert self._finisher
        if not (self._finisher.has_sample_sheet and earlier.name and earlier.kit in self._kits):
            return earlier
        return self._listed(run).get((earlier.kit, earlier.name)) or replace(earlier, alias="")

    def bin_of(self, barcode: Barcode | None) -> str:
        if barcode is None:
            return UNCLASSIFIED
        if self._barcoding is None:
            name = _bin_name(barcode.label)
            self._short_names[name] = _bin_name(barcode.folder)
            return name
        # Another kit's barcode01 is another sample.
        is_plain = barcode.kit in self._kits and not self._barcoding.is_shared(barcode.name)
        return _bin_name(barcode.folder if is_plain else barcode.label)

    def final_names(self, bins: Iterable[str]) -> dict[str, str]:
        """Where the kit was not given, a file's name has it only if the reads have several."""
        short = {name: self._short_names.get(name, name) for name in bins}
        uses = Counter(short.values())
        return {name: short[name] if uses[short[name]] == 1 else name for name in short}

    def __call__(self, record: Record, notes: Tags | Words, group: Group) -> _Sorted:
        """Classifies and trims a read, and brings its `notes` up to date."""
        earlier = notes.barcode(group)
        if self._finisher is None:
            return _Sorted(earlier, earlier, record.sequence, record.qualities)
        run = _run(group.get("PU") or notes.flow_cell, group.get("PM", ""))
        found, start, end = self._finisher.examine(record.sequence, run)
        barcode = found.barcode
        if earlier:
            own = earlier.kit in self._kits
            shows = any(name == earlier.name and earlier.kit in ("", k) for k, name in found.seen)
            if not (found.sure or shows if own else barcode and found.sure):
                # Its barcode was trimmed off, so the earlier answer is the only one there can be.
                self.kept_answers += 1
                barcode, start, end = self._renamed(earlier, run), 0, len(record.sequence)
            elif barcode and earlier.kit in ("", barcode.kit) and earlier.name == barcode.name:
                barcode = replace(barcode, alias=self._renamed(earlier, run).alias)
        if barcode is not earlier:
            notes.relabel(earlier, barcode)
        if end - start < len(record.sequence):
            notes.trim(record, start, end)
        qualities = record.qualities and record.qualities[start:end]
        return _Sorted(earlier, barcode, record.sequence[start:end], qualities)


class _Demux:
    def __init__(self, finisher: Finisher | None, folder: Path, options: DemuxOptions) -> None:
        self.sort, self._options = _Sorter(finisher), options
        self.text = TextBins(folder, options.compress, options.threads)
        self.bam = BamBins(folder, options.threads)
        self.counts: Counter[str] = Counter()
        self.unaligned = self._taken = 0
        self._classifies = finisher is not None
        self._keeps_alignments = not options.fastq and not (finisher and finisher.trims)
        self._is_choosy = options.read_ids is not None or options.max_reads > 0

    @property
    def is_done(self) -> bool:
        return 0 < self._options.max_reads < self._taken

    def _chosen(self, records: Iterable[Any]) -> Iterator[Any]:
        ids = self._options.read_ids
        for record in records:
            is_text = isinstance(record, Record)
            if ids is None or (record.name if is_text else record.query_name) in ids:
                self._taken += is_text or not record.flag & NOT_PRIMARY
                if self.is_done:
                    return
                yield record

    def _write_text(self, record: Record, notes: Tags | Words, group: Group) -> None:
        read = self.sort(record, notes, group)
        self.counts[name := self.sort.bin_of(read.barcode)] += 1
        self.text.write(name, f"{record.name}{notes}", read.sequence, read.qualities)

    def _write_bam(self, cells: list[str], tags: Tags, group: Group, read: _Sorted, of: Any) -> str:
        """`of` is the file that the record is from."""
        name = self.sort.bin_of(read.barcode)
        own_groups, group_id = self.bam.groups[name], tags.get("RG")
        if group_id and group_id not in own_groups:
            own_groups[group_id] = regrouped(group, group_id, read.earlier, read.barcode)
        self.bam.write(name, parse_record("\t".join(cells[:11]) + str(tags), of.header))
        return name

    def _copy(self, records: Iterable[Any], groups: dict[str, Group]) -> None:
        """Records that stay as they are need not be turned into text."""
        bins: dict[tuple[str, str], str] = {}
        for record in records:
            group_id = record.get_tag("RG") if record.has_tag("RG") else ""
            label = record.get_tag("BC") if record.has_tag("BC") else ""
            if (name := bins.get((group_id, label))) is None:
                group = groups.get(group_id, {})
                name = self.sort.bin_of(Tags({"BC": f"Z:{label}"}).barcode(group))
                bins[group_id, label] = name
                if group_id:
                    own = regrouped(group, group_id, None, None)
                    self.bam.groups[name].setdefault(group_id, own)
            self.bam.write(name, record)
            self.counts[name] += not record.flag & NOT_PRIMARY

    def _as_unaligned(self, file: Any, records: Iterable[Any], groups: dict[str, Group]) -> None:
        for record in records:
            if record.flag & NOT_PRIMARY:
                continue
            called, tags = as_called(cells_of(record))
            if file.header.nreferences:
                self.unaligned += not record.is_unmapped
                forget_alignment(tags)
            group = groups.get(tags.get("RG"), {})
            if self._options.fastq:
                if "BC" not in tags.fields and (stated := tags.barcode(group)):
                    tags.fields["BC"] = f"Z:{stated.label}"
                self._write_text(called, tags, group)
                continue
            read = self.sort(called, tags, group)
            cells = [called.name, *_UNMAPPED_CELLS, read.sequence or "*", read.qualities or "*"]
            self.counts[self._write_bam(cells, tags, group, read, file)] += 1

    def _as_aligned(self, file: Any, records: Iterable[Any], groups: dict[str, Group]) -> None:
        """A read's other records may lack its ends and come first, so they wait on disk."""
        with closing(sqlite3.connect("")) as store:
            store.execute("CREATE TABLE waiting (read, line)")
            store.execute("CREATE TABLE answers (read PRIMARY KEY, kit, name, bases, alias)")
            for record in records:
                cells = cells_of(record)
                if record.flag & NOT_PRIMARY:
                    store.execute("INSERT INTO waiting VALUES (?, ?)", (cells[0], "\t".join(cells)))
                    continue
                called, tags = as_called(cells)
                group = groups.get(tags.get("RG"), {})
                read = self.sort(called, tags, group)
                self.counts[self._write_bam(cells, tags, group, read, file)] += 1
                answer = astuple(read.barcode)[:4] if read.barcode else (None,) * 4
                store.execute("REPLACE INTO answers VALUES (?, ?, ?, ?, ?)", (cells[0], *answer))
            query = "SELECT line, answers.* FROM waiting LEFT JOIN answers USING (read)"
            for line, has_primary, *answer in store.execute(query):
                cells = line.split("\t")
                tags = Tags.of(cells[11:])
                now = earlier = tags.barcode(group := groups.get(tags.get("RG"), {}))
                if has_primary:
                    tags.relabel(earlier, now := None if answer[0] is None else Barcode(*answer))
                self.counts[
                    self._write_bam(cells, tags, group, _Sorted(earlier, now, "", ""), file)
                ] += 0

    def add(self, path: Path) -> None:
        if not is_sam(path):
            with reading_calls(path):
                for record in self._chosen(read_fastx(path)):
                    self._write_text(record, annotations_of(record), {})
            return
        with open_sam(path) as file:
            header, records = file.header.to_dict(), file.fetch(until_eof=True)
            self.bam.add_header(path, header, self._keeps_alignments)
            groups = {group["ID"]: group for group in header.get("RG", [])}
            records = self._chosen(records) if self._is_choosy else records
            if self._keeps_alignments and not self._classifies:
                self._copy(records, groups)
            elif self._keeps_alignments and file.header.nreferences:
                self._as_aligned(file, records, groups)
            else:
                self._as_unaligned(file, records, groups)


def demultiplex(
    inputs: Iterable[Path],
    finisher: Finisher | None,
    output: Path,
    options: DemuxOptions | None = None,
) -> Counter[str]:
    """Without a finisher, reads go by the barcodes that they name. Returns the reads by file."""
    files, options = call_files(inputs), options or DemuxOptions()
    if options.compress and not options.fastq and all(map(is_sam, files)):
        raise UsageError("--compress is for FASTQ and FASTA: add --emit-fastq, or leave it out")
    if options.sort and (options.fastq or not any(map(is_sam, files))):
        raise UsageError("--sort-bam is for BAM output")
    with building_folder(output) as folder:
        demux = _Demux(finisher, folder, options)
        for file in files:
            if not demux.is_done:
                demux.add(file)
        if not demux.counts:
            raise InputError(
                f"the input holds no{'ne of the listed' * bool(options.read_ids)} reads"
            )
        names = demux.sort.final_names(demux.counts)
        demux.text.close(names)
        demux.bam.close(names, options.sort)
        if options.summary:
            with (folder / SUMMARY_NAME).open("w", encoding="utf-8") as summary:
                summary.writelines(summary_lines([folder]))
    if demux.sort.kept_answers:
        message = "%d reads keep the barcode that they came with, as their bases show none to redo"
        logger.warning(message, demux.sort.kept_answers)
    if demux.unaligned and not options.fastq:
        message = "%d reads lose their alignments, which trimming undoes: --no-trim keeps them"
        logger.warning(message, demux.unaligned)
    if demux.counts[UNCLASSIFIED] > (1 - FEW_CLASSIFIED) * demux.counts.total():
        if finisher:
            logger.warning("%s, and are the reads untrimmed?", FEW_CLASSIFIED_WARNING)
        else:
            logger.warning("nearly no read names a barcode: to find them, give --kit-name instead")
    return Counter({names[name]: count for name, count in demux.counts.items()})
