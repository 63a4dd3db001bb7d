"""Work on whole files of records. A file's `kind` is bam, sam, fastq or fasta."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from ..support.htslib import import_pysam
from ..writers.records import RecordFormat
from ..writers.sinks import record_sink

LINES_A_RECORD = {"sam": 1, "fasta": 2, "fastq": 4}


def sam_to_bam(sam: Path, bam: Path, threads: int) -> None:
    with sam.open(encoding="utf-8") as lines:
        header = "".join(takewhile(lambda line: line[0] == "@", lines))
        lines.seek(len(header.encode()))
        with bam.open("wb") as file, record_sink(file, RecordFormat(), header, threads) as write:
            for line in lines:
                write(line)


def _text_records(path: Path, kind: str) -> Iterator[tuple[str, tuple[bytes, ...]]]:
    """With their names. No read has the name of a SAM header's line."""
    with path.open("rb") as file:
        for lines in zip(*[file] * LINES_A_RECORD[kind], strict=True):
            if not lines[-1].endswith(b"\n") or lines[0].isspace():
                raise ValueError("a record is cut short")
            yield lines[0].split(maxsplit=1)[0][kind != "sam" :].decode(), lines


def record_names(path: Path, kind: str) -> set[str]:
    if kind != "bam":
        return {name for name, _ in _text_records(path, kind)}
    with import_pysam().AlignmentFile(str(path), check_sq=False) as file:
        return {record.query_name for record in file.fetch(until_eof=True)}


def copy_without(names: set[str], path: Path, copy: Path, kind: str) -> None:
    if kind != "bam":
        with copy.open("wb") as new:
            for name, lines in _text_records(path, kind):
                if name not in names:
                    new.writelines(lines)
        return
    pysam = import_pysam()
    with (
        pysam.AlignmentFile(str(path), check_sq=False) as old,
        pysam.AlignmentFile(str(copy), "wb", template=old) as new,
    ):
        for record in old.fetch(until_eof=True):
            if record.query_name not in names:
                new.write(record)
