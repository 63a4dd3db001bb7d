from collections.abc import Sequence
from datetime import datetime
from typing import Any

def iso_time(time: datetime) -> str:
    """Of a time in UTC, as `isoformat` gives it to the millisecond, but ten times as fast."""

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
