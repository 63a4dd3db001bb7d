"""Sorting, indexes and CRAM, by the samtools that comes with pysam."""

from collections.abc import Mapping
from pathlib import Path
from threading import Lock

from ..support.htslib import import_pysam

CRAM_OPTIONS = ["no_ref=1", "version=3.0"]
"""A file holds all its bases, so that it opens without the reference, in the version that all
tools read."""
LONGEST_IN_BAI = 1 << 29

_one_at_a_time = Lock()


def _samtools(command: str, *arguments: object) -> None:
    pysam = import_pysam()
    try:
        with _one_at_a_time:
            getattr(pysam, command)(*map(str, arguments), catch_stdout=False)
    except pysam.SamtoolsError as error:
        raise OSError(str(error.value).rpartition("stderr=")[2].strip()) from error
    finally:
        pysam.set_verbosity(0)


def _format(kind: str) -> str:
    return ",".join(["cram", *CRAM_OPTIONS]) if kind == "cram" else "bam,level=1"


def write_sorted(source: Path, path: Path, kind: str, threads: int = 1) -> None:
    memory = f"{max(128 // threads, 16)}M"
    options = "--no-PG", "-@", threads - 1, "-m", memory, "-O", _format(kind)
    _samtools("sort", *options, "-o", path.absolute(), source.absolute())


def write_cram(source: Path, path: Path, threads: int = 1) -> None:
    options = "--no-PG", "-@", threads - 1, "-O", _format("cram")
    _samtools("view", *options, "-o", path.absolute(), source.absolute())


def index_name(name: str, contigs: Mapping[str, int]) -> str:
    if name.endswith(".cram"):
        return f"{name}.crai"
    return f"{name}.csi" if max(contigs.values()) >= LONGEST_IN_BAI else f"{name}.bai"


def write_index(path: Path, index: Path) -> None:
    _samtools("index", *["-c"] * (index.suffix == ".csi"), path.absolute(), index.absolute())
