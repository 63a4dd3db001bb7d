from collections.abc import Sequence
from typing import Any

def tag_text(tags: Sequence[tuple[str, Any]]) -> str:
    """As in SAM. See `engine.writers.records.Record` for the values."""

def bam_record(
    name: str,
    flag: int,
    contig: int,
    position: int,
    mapping_quality: int,
    cigar: str,
    sequence: str,
    qualities: bytes,
    tags: Sequence[tuple[str, Any]],
) -> bytes:
    """Uncompressed. `contig` and `position` count from 0, and are -1 for no place."""
