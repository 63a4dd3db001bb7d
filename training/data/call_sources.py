"""Pairs each raw read with a call: from a file, or from a model."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ...analysis.annotations import annotations_of
from ...analysis.call_files import read_calls, reading_calls
from ...engine import Basecaller, Read, Skipped
from ...engine.models.chemistry import Suitability
from .labelling import Paired, Piece, Tally

logger = logging.getLogger(__name__)

WRONG_CHEMISTRY = "not the model's chemistry"


def _rows(path: Path) -> Iterator[tuple[str, str, str, int, int | None]]:
    for record in read_calls(path):
        notes = annotations_of(record)
        with reading_calls(path):
            start, end = notes.span() or (0, None)
        yield notes.parent or record.name, record.name, record.sequence, start, end


def _pieces(read_id: str, rows: list[tuple[str, str, int, int | None]]) -> list[Piece]:
    """One for each child of a split read, or one for them all if their places are not known."""
    rows = [row for row in rows if row[0] == read_id] or rows
    pieces = [Piece(*row[1:]) for row in rows if row[1]]
    if len(pieces) > 1 and any(piece.end is None for piece in pieces):
        return [Piece("".join(piece.sequence for piece in pieces))]
    return pieces


def calls_from_file(reads: Iterable[Read], path: Path) -> Iterator[Paired]:
    """The calls are indexed in a temporary file, since they may not fit in memory."""
    with closing(sqlite3.connect("")) as index:
        index.execute("CREATE TABLE calls (read, name, sequence, start, stop, UNIQUE (read, name))")
        repeats = sum(
            not index.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", row).rowcount
            for row in _rows(path)
        )
        if repeats:
            logger.warning("%s repeats %d ids: the first call of each is used", path, repeats)
        query = "SELECT name, sequence, start, stop FROM calls WHERE read = ? ORDER BY rowid"
        for read in reads:
            rows = index.execute(query, (read.read_id,)).fetchall()
            yield read, _pieces(read.read_id, rows)


def calls_from_model(reads: Iterable[Read], caller: Basecaller, tally: Tally) -> Iterator[Paired]:
    """`caller` must neither trim nor split, so that each call spans its read."""
    # A call comes without its signal. Ids may repeat, but not at one place in one file.
    in_flight: dict[tuple[Path | None, int | None], Read] = {}

    def remembered() -> Iterator[Read]:
        for read in reads:
            in_flight[read.path, read.index] = read
            yield read

    def on_skip(skipped: Skipped) -> None:
        tally.add(in_flight.pop((skipped.path, skipped.index)), WRONG_CHEMISTRY)

    for call in caller.call(remembered(), on_skip=on_skip):
        read = in_flight.pop((call.source.path, call.source.index))
        yield read, [Piece(call.sequence)] if call.sequence else []


def only_for(suitability: Suitability, called: Iterable[Paired], tally: Tally) -> Iterator[Paired]:
    for read, call in called:
        if read.run and suitability.mismatch(read.run.chemistry):
            tally.add(read, WRONG_CHEMISTRY)
        else:
            yield read, call
