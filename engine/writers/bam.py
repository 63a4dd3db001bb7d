"""BAM's header and its compression, which cuts the data into blocks that are each a gzip file."""

import struct
import zlib
from collections.abc import Iterator, Mapping

from isal import isal_zlib

BLOCK_BYTES = 0xFF00
LEVEL = 1
"""Qualities barely compress, so a higher level costs several times the time for a few percent."""
_START = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0"
END_MARKER = _START + b"\x1b\0\x03" + bytes(9)
"""By this empty block, other tools know that a file is whole."""


def bam_header(text: str, contigs: Mapping[str, int]) -> bytes:
    def counted(data: bytes) -> bytes:
        return struct.pack("<I", len(data)) + data

    listed = (counted(name.encode() + b"\0") + struct.pack("<I", n) for name, n in contigs.items())
    return b"".join([b"BAM\1", counted(text.encode()), struct.pack("<I", len(contigs)), *listed])


def _pieces(data: memoryview, compress: bool) -> Iterator[bytes]:
    for start in range(0, len(data), BLOCK_BYTES):
        block = data[start : start + BLOCK_BYTES]
        body = isal_zlib.compress(block, LEVEL, -15) if compress else None
        if body is None or len(body) > BLOCK_BYTES:
            body = zlib.compress(block, 0, -15)
        yield _START + struct.pack("<H", len(body) + 25)
        yield body
        yield struct.pack("<II", isal_zlib.crc32(block), len(block))


def in_blocks(data: bytes, compress: bool = True) -> bytes:
    return b"".join(_pieces(memoryview(data), compress))
