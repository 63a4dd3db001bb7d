"""Reads existing calls from FASTA or FASTQ (gzipped or not), SAM, BAM or CRAM."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any, BinaryIO

from ..engine.errors import InputError, first_line
from ..engine.support.fastx import Record, read_fastx
from ..engine.support.htslib import import_pysam
from ..engine.writers.bam import END_MARKER

SAM_SUFFIXES = (".bam", ".sam", ".ubam", ".cram")
CALL_SUFFIXES = (*SAM_SUFFIXES, ".fastq", ".fq", ".fasta", ".fa", ".fna")
PLACE_TAGS = ("pi", "sp", "ts", "ns")
"""Those that say where a call lies in the signal."""
_UNREADABLE = re.compile(r"\.(f(ast)?[aq]|fna|sam)\.(bz2|xz|zst|zip)$", re.I)
STANDARD_INPUT = Path("-")


def call_suffix(path: Path) -> str:
    return Path(re.sub(r"\.b?gz$", "", path.name.lower())).suffix


def is_sam(path: Path) -> bool:
    """Or BAM or CRAM, as is all that comes through a pipe."""
    return path == STANDARD_INPUT or call_suffix(path) in SAM_SUFFIXES


def _files_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if path.name[0] != "."):
        if not path.is_dir():
            if call_suffix(path) in CALL_SUFFIXES or _UNREADABLE.search(path.name):
                yield path
        elif path.resolve() not in visited:
            yield from _files_under(path, visited)


def call_files(paths: Iterable[Path]) -> list[Path]:
    """Files, and the files of calls in folders such as a run's: each once, however it is named."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not (path.exists() or path == STANDARD_INPUT):
            raise InputError(f"{path} does not exist")
        if not (found := list(_files_under(path, set())) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no files of calls")
        for file in found:
            if _UNREADABLE.search(file.name):
                raise InputError(f"cannot read {file}: convert it to BAM, or to plain or gzip text")
            files.setdefault(file.resolve(), file)
    return list(files.values())


@contextmanager
def reading_calls(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        place = "standard input" if path == STANDARD_INPUT else path
        raise InputError(f"cannot read the calls in {place}: {first_line(error)}") from error


@contextmanager
def _standard_input() -> Iterator[BinaryIO]:
    """htslib cannot tell whether BAM from a pipe has its end marker, without which its writer
    failed. So the bytes pass through here, and the last are kept."""
    (reading, writing), is_cut = os.pipe(), Event()

    def relay() -> None:
        start = ending = b""
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            while data := os.read(0, 1 << 20):
                pipe.write(data)
                start = start or data[:4]
                ending = (ending + data[-len(END_MARKER) :])[-len(END_MARKER) :]
            if start == END_MARKER[:4] and ending != END_MARKER:
                is_cut.set()

    Thread(target=relay, name="catcaller-input", daemon=True).start()
    with os.fdopen(reading, "rb") as file:
        yield file
    if is_cut.is_set():
        raise ValueError("it is cut short, as when the command before the pipe fails")


@contextmanager
def open_sam(path: Path) -> Iterator[Any]:
    source = _standard_input() if path == STANDARD_INPUT else nullcontext(str(path.absolute()))
    with (
        reading_calls(path),
        source as file,
        import_pysam().AlignmentFile(file, check_sq=False) as records,
    ):
        if records.is_cram:
            # Unless it has a place to look, htslib may ask a server for the file's reference.
            os.environ.setdefault("REF_PATH", os.devnull)
        yield records


def _sam_calls(path: Path) -> Iterator[Record]:
    with open_sam(path) as records:
        for record in records.fetch(until_eof=True):
            if record.is_secondary or record.is_supplementary:
                continue
            scores = record.get_forward_qualities()
            tags = ((tag, record.get_tag(tag)) for tag in PLACE_TAGS if record.has_tag(tag))
            yield Record(
                record.query_name or "",
                record.get_forward_sequence() or "",
                import_pysam().qualities_to_qualitystring(scores) if scores else None,
                "".join(f"\t{tag}:{'Z' if tag == 'pi' else 'i'}:{value}" for tag, value in tags),
            )


def read_calls(path: Path) -> Iterator[Record]:
    """Each read once, as it was sequenced. From SAM and BAM, its comment has the `PLACE_TAGS`."""
    for file in call_files([path]):
        yield from _sam_calls(file) if is_sam(file) else read_fastx(file)
