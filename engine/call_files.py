"""Reads existing calls from FASTA or FASTQ (gzipped or not), SAM or BAM."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .errors import InputError, first_line
from .htslib import import_pysam

SAM_SUFFIXES = (".bam", ".sam", ".ubam")
CALL_SUFFIXES = (*SAM_SUFFIXES, ".fastq", ".fq", ".fasta", ".fa", ".fna")


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    sequence: str
    qualities: str | None = None
    """As FASTQ letters."""
    comment: str = ""
    """With the space or tab that set it off from the name."""


def call_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def call_files(path: Path) -> list[Path]:
    """A file, or the files of calls in a folder, such as a run's."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    inside = (file for file in sorted(path.rglob("*")) if call_suffix(file) in CALL_SUFFIXES)
    if files := [
        file for file in inside if not any(part[0] == "." for part in file.relative_to(path).parts)
    ]:
        return files
    raise InputError(f"{path} holds no files of calls")


@contextmanager
def reading_calls(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read the calls in {path}: {first_line(error)}") from error


def _fastx(file: IO[str]) -> Iterator[Record]:
    """Not htslib's reader, which takes a file cut short for a whole one and drops the tab."""
    lines = (line.rstrip() for line in file)
    title = next(filter(None, lines), "")
    while title:
        if title[0] not in "@>":
            raise ValueError(f"a record starts with '{title[:20]}', and not with @ or >")
        name, pieces, qualities, following = "".join(title[1:].split(maxsplit=1)[:1]), [], None, ""
        for line in lines:
            if line.startswith(">" if title[0] == ">" else "+"):
                following = line
                break
            pieces.append(line)
        sequence = "".join(pieces).upper()
        if title[0] == "@":
            qualities = ""
            while len(qualities) < len(sequence) and (line := next(lines, "")):
                qualities += line
            if not following or len(qualities) != len(sequence):
                raise ValueError(f"the record {name} is cut short, or its qualities are")
            following = next(filter(None, lines), "")
        yield Record(name, sequence, qualities, title[1:].lstrip()[len(name) :])
        title = following


def read_calls(path: Path) -> Iterator[Record]:
    """Each read once, as it was sequenced."""
    for file in call_files(path):
        with reading_calls(file):
            if call_suffix(file) not in SAM_SUFFIXES:
                opener = gzip.open if file.suffix.lower() == ".gz" else open
                with opener(file, "rt", encoding="utf-8-sig") as text:
                    yield from _fastx(text)
                continue
            pysam = import_pysam()
            with pysam.AlignmentFile(str(file), check_sq=False) as records:
                for record in records.fetch(until_eof=True):
                    if not (record.is_secondary or record.is_supplementary):
                        scores = record.get_forward_qualities()
                        letters = scores and pysam.qualities_to_qualitystring(scores)
                        yield Record(
                            record.query_name or "",
                            record.get_forward_sequence() or "",
                            letters or None,
                        )
