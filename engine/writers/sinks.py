"""Writes records to an open file, as they are or as BAM."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .records import RecordFormat

BAM_LEVEL = 1
"""Qualities barely compress, so a higher level costs several times the time for a few percent."""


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

    import pysam

    parsed = pysam.AlignmentHeader.from_text(header)
    level = f"level={BAM_LEVEL if compress else 0}".encode()
    bam = pysam.AlignmentFile(file, "wb", header=parsed, threads=threads, format_options=[level])  # pyright: ignore[reportArgumentType]

    def write(text: str) -> None:
        for line in text.split("\n")[:-1]:
            bam.write(pysam.AlignedSegment.fromstring(line, parsed))

    try:
        yield write
    except OSError:
        bam.close()  # Its error names the cause, which a failed write does not.
        raise
    except BaseException:
        with suppress(OSError):
            bam.close()
        raise
    bam.close()
