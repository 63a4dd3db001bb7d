"""Work on whole files of records. A file's `kind` is bam, sam, fastq or fasta."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from ..support.htslib import import_pysam
from ..writers.bam import BLOCK_BYTES, END_MARKER, in_blocks

PIECE_BYTES = 16 * BLOCK_BYTES
LINES_A_RECORD = {"sam": 1, "fasta": 2, "fastq": 4}


def compress_bam(plain: Path, bam: Path, threads: int) -> None:
    with plain.open("rb") as source, bam.open("wb") as file, ThreadPoolExecutor(threads) as pool:
        pieces = iter(lambda: source.read(PIECE_BYTES), b"")
        while at_once := list(islice(pieces, threads)):
            file.writelines(pool.map(in_blocks, at_once))
        file.write(END_MARKER)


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
