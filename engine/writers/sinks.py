"""Writes records to an open file, as they are or as BAM."""

import errno
import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ..support.htslib import import_pysam, parse_record
from .records import RecordFormat

BAM_LEVEL = 1
"""Qualities barely compress, so a higher level costs several times the time for a few percent."""


def _close(bam: Any, file: BinaryIO) -> None:
    """pysam keeps quiet about a pipe whose reader has gone, so ask the pipe itself."""
    poller = select.poll()
    poller.register(file, select.POLLERR)
    broken = poller.poll(0)
    bam.close()
    if broken:
        raise OSError(errno.EPIPE, os.strerror(errno.EPIPE))


@contextmanager
def record_sink(
    file: BinaryIO, records: RecordFormat, header: str, threads: int = 1, compress: bool = True
) -> Iterator[Callable[[str], object]]:
    """Gives a function that takes the text of whole records."""
    if records.kind != "bam":
        file.write(header.encode() if records.is_sam else b"")
        yield lambda text: file.write(text.encode())
        file.flush()
        return

    pysam = import_pysam()
    parsed = pysam.AlignmentHeader.from_text(header)
    level = f"level={BAM_LEVEL if compress else 0}".encode()
    descriptor = os.dup(file.fileno())
    bam = pysam.AlignmentFile(
        descriptor,
        "wb",
        header=parsed,
        threads=threads,
        format_options=[level],
        duplicate_filehandle=False,
    )

    def write(text: str) -> None:
        try:
            for line in text.split("\n")[:-1]:
                bam.write(parse_record(line, parsed))
        except OSError:
            _close(bam, file)  # Its error names the cause, which a failed write does not.
            raise

    try:
        yield write
    except BaseException:
        if bam.is_open:
            # Closing writes the end marker, by which other tools would take the file for whole.
            with Path(os.devnull).open("wb") as nowhere, suppress(OSError):
                os.dup2(nowhere.fileno(), descriptor)
                bam.close()
        raise
    _close(bam, file)
