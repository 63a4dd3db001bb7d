"""CRAM for a stream, which htslib makes from BAM as that is written."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event
from typing import BinaryIO

from ..support.htslib import import_pysam
from .sorting import CRAM_OPTIONS


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def _convert(source: BinaryIO, target: BinaryIO, failed: Event, threads: int) -> None:
    with source, target:
        pysam, options = import_pysam(), [option.encode() for option in CRAM_OPTIONS]
        with (
            pysam.AlignmentFile(source, check_sq=False) as bam,
            pysam.AlignmentFile(
                target, "wc", template=bam, format_options=options, threads=threads
            ) as cram,
        ):
            for record in bam.fetch(until_eof=True):
                if failed.is_set():
                    return
                cram.write(record)


def _pass_on(source: BinaryIO, target: BinaryIO, failed: Event) -> None:
    """htslib never writes to `target` itself. It would print its errors, and end even a failed
    file with the marker by which other tools take it for whole."""
    with source:
        blocks = iter(partial(os.read, source.fileno(), 1 << 16), b"")
        try:
            target.writelines(block for block in blocks if not failed.is_set())
            target.flush()
        finally:
            failed.set()
            deque(blocks, 0)


@contextmanager
def as_cram(target: BinaryIO, threads: int) -> Iterator[BinaryIO]:
    """Gives a file to write BAM to."""
    (bam_out, bam_in), (cram_out, cram_in), failed = _pipe(), _pipe(), Event()
    with ThreadPoolExecutor(2, "catcaller-cram") as pool:
        steps = [
            pool.submit(_pass_on, cram_out, target, failed),
            pool.submit(_convert, bam_out, cram_in, failed, threads),
        ]
        try:
            yield bam_in
        except BrokenPipeError:
            for step in steps:
                step.result()
            raise
        except BaseException:
            failed.set()
            raise
        finally:
            with suppress(BrokenPipeError):
                bam_in.close()
        for step in steps:
            step.result()
