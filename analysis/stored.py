"""A SAM, BAM or CRAM record as the read that was called."""

from typing import Any

from ..engine.support.fastx import Record, reverse_complement
from .annotations import Tags

REVERSE, NOT_PRIMARY = 16, 256 | 2048
_ALIGNMENT_TAGS = "NM MD SA AS ms nn tp cm s1 s2 de dv rl zd cs bh".split()  # noqa: SIM905


def as_called(cells: list[str]) -> tuple[Record, Tags]:
    """`cells` are those of a SAM line."""
    sequence = cells[9].strip("*")
    qualities = cells[10] if cells[10] != "*" or len(sequence) == 1 else None
    if int(cells[1]) & REVERSE:
        sequence, qualities = reverse_complement(sequence), qualities and qualities[::-1]
    return Record(cells[0], sequence, qualities if sequence else ""), Tags.of(cells[11:])


def cells_of(record: Any) -> list[str]:
    return record.to_string().split("\t")


def forget_alignment(tags: Tags) -> None:
    tags.drop(*_ALIGNMENT_TAGS)
    # minimap2 has a tag of this name too, for a transcript's strand.
    if tags.fields.get("ts", "").startswith("A"):
        tags.drop("ts")
