"""FASTA and FASTQ, whether they hold calls, a reference or barcodes.

The readers in htslib and minimap2 take a file that is cut short for a whole one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .user_files import open_text

_BASES = b"ACGTURYSWKMBDHVNX-."
_COMPLEMENTS = str.maketrans("ACGTRYKMBDHVacgt", "TGCAYRMKVHDBtgca")


def reverse_complement(sequence: str) -> str:
    return sequence.translate(_COMPLEMENTS)[::-1]


@dataclass(frozen=True, slots=True)
class Record:
    name: str
    sequence: str
    qualities: str | None = None
    """As FASTQ letters."""
    comment: str = ""
    """With the space or tab that set it off from the name."""


def _sequence(name: str, lines: list[str]) -> str:
    sequence = "".join(lines).upper()
    if foreign := sequence.encode().translate(None, _BASES).decode():
        if letters := foreign.split():
            raise ValueError(f"the sequence of {name} has {letters[0][0]!r}, which is not a base")
        return "".join(sequence.split())
    return sequence


def read_fastx(path: Path) -> Iterator[Record]:
    with open_text(path) as file:
        lines = map(str.strip, file)
        # Files that were joined end to end may each bring a byte order mark.
        starts = (line.lstrip("\ufeff") for line in lines if line and line[0] not in "#;")
        title = next(starts, "")
        while title:
            if title[0] not in "@>":
                raise ValueError(f"a record starts with {title[:20]!r}, and not with @ or >")
            name, pieces = "".join(title[1:].split(maxsplit=1)[:1]), []
            is_fasta, qualities, following = title[0] == ">", None, ""
            for line in starts if is_fasta else lines:
                if line[:1] == (">" if is_fasta else "+"):
                    following = line
                    break
                pieces.append(line)
            sequence = _sequence(name, pieces)
            if not is_fasta:
                qualities = ""
                while len(qualities) < len(sequence) and (line := next(lines, "")):
                    qualities += line
                if not following or len(qualities) != len(sequence) or not qualities.isascii():
                    raise ValueError(f"the record {name} is cut short, or its qualities are")
                following = next(filter(None, lines), "").lstrip("\ufeff")
            yield Record(name, sequence, qualities, title[1:].lstrip()[len(name) :])
            title = following


def named_sequences(path: Path) -> Iterator[Record]:
    """For a file whose records are looked up by name."""
    seen = set()
    for number, record in enumerate(read_fastx(path), 1):
        if not record.name:
            raise InputError(f"{path}: record {number} has no name")
        if record.name in seen:
            raise InputError(f"{path} has two sequences of the same name, {record.name}")
        seen.add(record.name)
        yield record
    if not seen:
        raise InputError(f"{path} holds no sequences")
