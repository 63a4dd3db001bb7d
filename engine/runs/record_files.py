"""Work on whole files of records."""

import gzip
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..support.htslib import import_pysam
from ..writers.bam import BLOCK_BYTES, END_MARKER, in_blocks
from ..writers.records import RecordFormat
from ..writers.sorting import index_name, write_cram, write_sorted

PIECE_BYTES = 16 * BLOCK_BYTES
LINES_A_RECORD = {"sam": 1, "fasta": 2, "fastq": 4}


def _text_records(path: Path, kind: str, packed: bool) -> Iterator[tuple[str, tuple[bytes, ...]]]:
    """With their names. No read has the name of a SAM header's line."""
    with gzip.open(path) if packed else path.open("rb") as file:
        for lines in zip(*[file] * LINES_A_RECORD[kind], strict=True):
            if not lines[-1].endswith(b"\n") or lines[0].isspace():
                raise ValueError("a record is cut short")
            yield lines[0].split(maxsplit=1)[0][kind != "sam" :].decode(), lines


def record_names(path: Path, kind: str) -> set[str]:
    """For BAM, or plain text."""
    if kind != "bam":
        return {name for name, _ in _text_records(path, kind, False)}
    with import_pysam().AlignmentFile(str(path), check_sq=False) as file:
        return {record.query_name for record in file.fetch(until_eof=True)}


@dataclass(frozen=True)
class Packing:
    """How a spool, which is text or uncompressed BAM, becomes the file that is published."""

    records: RecordFormat
    contigs: Mapping[str, int]
    threads: int = 1

    @property
    def is_needed(self) -> bool:
        return self.records.is_binary or self.records.compress

    @property
    def index_suffix(self) -> str:
        """Empty unless the files are sorted."""
        if not (self.contigs and self.records.is_binary):
            return ""
        return Path(index_name(f"calls.{self.records.kind}", self.contigs)).suffix

    def pack(self, spool: Path, path: Path) -> None:
        if self.index_suffix:
            write_sorted(spool, path, self.records.kind, self.threads)
        elif self.records.kind == "cram":
            write_cram(spool, path, self.threads)
        else:
            self._compress(spool, path)

    def _compress(self, spool: Path, path: Path) -> None:
        with (
            spool.open("rb") as source,
            path.open("wb") as file,
            ThreadPoolExecutor(self.threads) as pool,
        ):
            pieces = iter(lambda: source.read(PIECE_BYTES), b"")
            while at_once := list(islice(pieces, self.threads)):
                file.writelines(pool.map(in_blocks, at_once))
            file.write(END_MARKER)

    def copy_without(self, names: set[str], path: Path, copy: Path) -> None:
        """Of a published file."""
        kept, kind = copy.with_name(f"{copy.name}.kept"), self.records.kind
        if self.records.is_binary:
            pysam = import_pysam()
            with (
                pysam.AlignmentFile(str(path), check_sq=False) as old,
                pysam.AlignmentFile(str(kept), "wb", template=old) as new,
            ):
                for record in old.fetch(until_eof=True):
                    if record.query_name not in names:
                        new.write(record)
        else:
            with kept.open("wb") as new:
                for name, lines in _text_records(path, kind, self.records.compress):
                    if name not in names:
                        new.writelines(lines)
        if self.index_suffix or kind == "cram" or self.records.compress:
            self.pack(kept, copy)
            kept.unlink()
        else:
            kept.rename(copy)
