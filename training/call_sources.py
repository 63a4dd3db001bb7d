"""Pairs each raw read with a call: from a file, or from a model."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from ..engine import Basecaller, Read, Skipped
from ..engine.call_files import read_calls
from ..engine.chemistry import Suitability
from ..engine.pipeline import Called
from .prepare import NO_CALL, WRONG_CHEMISTRY, Uncalled


def calls_from_file(reads: Iterable[Read], path: Path) -> Iterator[tuple[Read, str | Uncalled]]:
    """The calls are indexed in a temporary file, since they may not fit in memory."""
    with closing(sqlite3.connect("")) as index:
        index.execute("CREATE TABLE calls (name TEXT PRIMARY KEY, sequence TEXT)")
        rows = ((record.name, record.sequence) for record in read_calls(path))
        index.executemany("INSERT OR IGNORE INTO calls VALUES (?, ?)", rows)
        for read in reads:
            row = index.execute(
                "SELECT sequence FROM calls WHERE name = ?", (read.read_id,)
            ).fetchone()
            yield read, row[0] if row and row[0] else NO_CALL


def calls_from_model(
    reads: Iterable[Read], caller: Basecaller
) -> Iterator[tuple[Read, str | Uncalled]]:
    """`caller` must neither trim nor split, so that each call spans its read."""
    in_flight: deque[Read] = deque()

    def remembered() -> Iterator[Read]:
        for read in reads:
            in_flight.append(read)
            yield read

    for outcome in caller.outcomes(remembered()):
        if isinstance(outcome, Called):
            yield in_flight.popleft(), outcome.calls[0].sequence or NO_CALL
        elif isinstance(outcome, Skipped):
            yield in_flight.popleft(), WRONG_CHEMISTRY


def only_for(
    suitability: Suitability, called: Iterable[tuple[Read, str | Uncalled]]
) -> Iterator[tuple[Read, str | Uncalled]]:
    for read, call in called:
        yield (
            read,
            WRONG_CHEMISTRY if read.run and suitability.mismatch(read.run.chemistry) else call,
        )
