"""CRAM for a stream, which htslib makes from BAM as that is written."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from typing import BinaryIO

from ..support.htslib import import_pysam
from .sorting import CRAM_OPTIONS


def _convert(source: BinaryIO, target: BinaryIO, failed: Event, threads: int) -> None:
    pysam, options = import_pysam(), [option.encode() for option in CRAM_OPTIONS]
    with source, pysam.AlignmentFile(source, check_sq=False) as bam:
        own = os.dup(target.fileno())
        with pysam.AlignmentFile(
            own,
            "wc",
            template=bam,
            format_options=options,
            threads=threads,
            duplicate_filehandle=False,
        ) as cram:
            try:
                for record in bam.fetch(until_eof=True):
                    cram.write(record)
            finally:
                if failed.is_set():
                    # Closing writes the marker by which other tools take a file for whole.
                    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                        os.dup2(nowhere.fileno(), own)


@contextmanager
def as_cram(target: BinaryIO, threads: int) -> Iterator[BinaryIO]:
    """Gives a file to write BAM to."""
    reading, writing = os.pipe()
    failed, pipe = Event(), os.fdopen(writing, "wb")
    with ThreadPoolExecutor(1, "catcaller-cram") as pool:
        converted = pool.submit(_convert, os.fdopen(reading, "rb"), target, failed, threads)
        try:
            yield pipe
        except BrokenPipeError:
            converted.result()
            raise
        except BaseException:
            failed.set()
            raise
        finally:
            with suppress(BrokenPipeError):
                pipe.close()
        converted.result()
