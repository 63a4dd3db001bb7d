"""Writes a file for each of any number of barcodes, with only a few open at a time."""

import shutil
import struct
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

from isal import igzip

from ..engine.errors import InputError, OutputError
from ..engine.support.htslib import import_pysam
from ..engine.support.version import __version__
from ..engine.writers.bam import END_MARKER, bam_header, in_blocks
from ..engine.writers.sorting import index_name, write_index, write_sorted
from .annotations import Group

BUFFER_BYTES = 16 << 20
_LENGTH = struct.Struct("<I")


def _unwritable(error: OSError) -> OutputError:
    """Records are written while their file is being read, and it should not get the blame."""
    return OutputError(f"cannot write the sorted reads: {error.strerror or error}")


class _Spools:
    """Bytes are held until there are many, and then appended file by file."""

    def __init__(self, folder: Path, compress: bool, threads: int) -> None:
        self._folder, self._compress, self._threads = folder, compress, threads
        self.paths: dict[tuple[str, str], Path] = {}
        """By bin and format."""
        self._pending: dict[tuple[str, str], list[bytes]] = defaultdict(list)
        self._size = 0

    def write(self, key: tuple[str, str], data: bytes) -> None:
        self._pending[key].append(data)
        self._size += len(data)
        if self._size > BUFFER_BYTES:
            try:
                self.flush()
            except OSError as error:
                raise _unwritable(error) from error

    def flush(self) -> None:
        with ThreadPoolExecutor(self._threads) as pool:
            joined = map(b"".join, self._pending.values())
            encoded = pool.map(in_blocks, joined) if self._compress else joined
            for key, data in zip(self._pending, encoded, strict=True):
                path = self.paths.setdefault(key, self._folder / f"{'.'.join(key)}.spool")
                with path.open("ab") as file:
                    file.write(data)
        self._pending.clear()
        self._size = 0


class TextBins:
    def __init__(self, folder: Path, compress: bool, threads: int) -> None:
        self._spools, self._compress = _Spools(folder, compress, threads), compress

    def write(self, bin_name: str, title: str, sequence: str, qualities: str | None) -> None:
        if qualities is None:
            self._spools.write((bin_name, "fasta"), f">{title}\n{sequence}\n".encode())
        else:
            text = f"@{title}\n{sequence}\n+\n{qualities}\n"
            self._spools.write((bin_name, "fastq"), text.encode())

    def close(self, names: dict[str, str]) -> None:
        """`names` has each bin's final name."""
        self._spools.flush()
        for (bin_name, kind), spool in self._spools.paths.items():
            with spool.open("ab") as file:
                file.write(END_MARKER * self._compress)
            spool.rename(spool.with_name(f"{names[bin_name]}.{kind}" + ".gz" * self._compress))


def _raw_records(bam: bytes, start: int) -> Iterator[bytes]:
    while start < len(bam):
        end = start + _LENGTH.size + _LENGTH.unpack_from(bam, start)[0]
        yield bam[start:end]
        start = end


class BamBins:
    """A bin's header names only its own read groups. As those are known last, it is written last.

    pysam gives a record's bytes only by writing it, so records pass through one scratch file.
    """

    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._spools, self._scratch_path = _Spools(folder, True, threads), folder / ".scratch"
        self._scratch: Any = None
        self._waiting: list[str] = []
        self._headers: list[dict[str, Any]] = []
        self._contigs: dict[str, int] = {}
        self._sequence_lines: list[dict[str, Any]] = []
        self.groups: dict[str, dict[str, Group]] = defaultdict(dict)
        """By bin and id."""

    def add_header(self, path: Path, header: dict[str, Any], keep_alignments: bool) -> None:
        self._headers.append({key: header.get(key, []) for key in ("PG", "CO")})
        contigs = {line["SN"]: line["LN"] for line in header.get("SQ", [])}
        if contigs and keep_alignments and list(contigs.items()) != list(self._contigs.items()):
            if self._contigs:
                raise InputError(f"{path} is aligned to another reference than the files before it")
            self._deal()
            self._contigs, self._sequence_lines = contigs, header["SQ"]

    def write(self, bin_name: str, record: Any) -> None:
        try:
            self._write(bin_name, record)
        except OSError as error:
            raise _unwritable(error) from error

    def _write(self, bin_name: str, record: Any) -> None:
        if self._scratch is None:
            header = {"HD": {"VN": "1.6"}, "SQ": self._sequence_lines}
            path = str(self._scratch_path)
            self._scratch = import_pysam().AlignmentFile(path, "wbu", header=header)
        self._scratch.write(record)
        self._waiting.append(bin_name)
        if not len(self._waiting) % 16 and self._scratch.tell() >> 16 > BUFFER_BYTES:
            self._deal()

    def _deal(self) -> None:
        if self._scratch is None:
            return
        self._scratch.close()
        with igzip.IGzipFile(self._scratch_path) as file:
            bam: bytes = file.read()
        start = len(bam_header("", self._contigs)) + _LENGTH.unpack_from(bam, len(b"BAM\1"))[0]
        for bin_name, record in zip(self._waiting, _raw_records(bam, start), strict=True):
            self._spools.write((bin_name, "bam"), record)
        self._scratch_path.unlink()
        self._scratch, self._waiting = None, []

    def _shared_header(self) -> dict[str, Any]:
        """The inputs' programs and comments, and then this program."""
        own = {"ID": "demux", "PN": "catcaller", "VN": __version__}
        listed = [program for header in self._headers for program in header["PG"]]
        programs: dict[str, dict[str, str]] = {}
        for program in [*{str(program): program for program in listed}.values(), own]:
            names = (f"{program['ID']}.{n}" if n else program["ID"] for n in count())
            name = next(name for name in names if name not in programs)
            programs[name] = program | {"ID": name}
        comments = dict.fromkeys(comment for header in self._headers for comment in header["CO"])
        lines = {"SQ": self._sequence_lines, "PG": [*programs.values()], "CO": [*comments]}
        return {"HD": {"VN": "1.6", "SO": "unknown"}, **lines}

    def close(self, names: dict[str, str], sort: bool) -> None:
        """`names` has each bin's final name."""
        self._deal()
        self._spools.flush()
        shared = self._shared_header()
        for (bin_name, _), spool in self._spools.paths.items():
            lines = shared | {"RG": [*self.groups[bin_name].values()]}
            text = str(import_pysam().AlignmentHeader.from_dict(lines)).replace("\n\n", "\n")
            with spool.open("rb") as records, self._scratch_path.open("wb") as file:
                file.write(in_blocks(bam_header(text, self._contigs)))
                shutil.copyfileobj(records, file, 1 << 20)
                file.write(END_MARKER)
            spool.unlink()
            path = self._folder / f"{names[bin_name]}.bam"
            if sort and self._contigs:
                write_sorted(self._scratch_path, path, "bam", self._threads)
                write_index(path, self._folder / index_name(path.name, self._contigs))
                self._scratch_path.unlink()
            else:
                self._scratch_path.rename(path)
