"""Pairs each raw read with a call: from a file, or from a model."""

import logging
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ...analysis.annotations import annotations_of
from ...analysis.call_files import read_calls, reading_calls
from ...engine import Basecaller, Read, Skipped
from ...engine.models.chemistry import Suitability
from ...engine.pipeline.flow import Called
from .prepare import NO_CALL, WRONG_CHEMISTRY, Paired, Piece

logger = logging.getLogger(__name__)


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
            yield read, _pieces(read.read_id, rows) or NO_CALL


def calls_from_model(reads: Iterable[Read], caller: Basecaller) -> Iterator[Paired]:
    """`caller` must neither trim nor split, so that each call spans its read."""
    in_flight: deque[Read] = deque()

    def remembered() -> Iterator[Read]:
        for read in reads:
            in_flight.append(read)
            yield read

    for outcome in caller.outcomes(remembered()):
        if isinstance(outcome, Called):
            sequence = outcome.calls[0].sequence
            yield in_flight.popleft(), [Piece(sequence)] if sequence else NO_CALL
        elif isinstance(outcome, Skipped):
            yield in_flight.popleft(), WRONG_CHEMISTRY


def only_for(suitability: Suitability, called: Iterable[Paired]) -> Iterator[Paired]:
    for read, call in called:
        yield (
            read,
            WRONG_CHEMISTRY if read.run and suitability.mismatch(read.run.chemistry) else call,
        )
