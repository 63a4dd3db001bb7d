"""Follows a sequencer's folder, and gives each file once it is complete."""

import time
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from ..errors import Cancelled
from ..readers import Part
from ..readers.discovery import END_MARKERS, ends_with, find_files
from ..reads import Skipped

POLL_SECONDS = 1.0
SETTLE_SECONDS = 10.0
"""FAST5 and SLOW5 have no end marker, so they must have been left alone this long."""
FINAL_SUMMARY = "final_summary*.txt"


def _is_complete(part: Part, unchanged_seconds: float) -> bool:
    marker = END_MARKERS.get(part.path.suffix.lower())
    try:
        return ends_with(part.path, marker) if marker else unchanged_seconds >= SETTLE_SECONDS
    except OSError:  # The sequencer has just moved it.
        return False


def _final_summaries(folder: Path) -> Iterator[Path]:
    yield from folder.rglob(FINAL_SUMMARY)
    if folder.name.startswith(("pod5", "fast5")):  # MinKNOW's, whose summary lies beside them.
        yield from folder.parent.glob(FINAL_SUMMARY)


def watch(
    inputs: list[Path], idle_seconds: float, cancel: Event | None
) -> Iterator[list[Part | Skipped]]:
    """Ends when every file lies under a folder with MinKNOW's final summary, or when nothing has
    changed for `idle_seconds` (0 is never). The last round holds the files still incomplete."""
    cancel = cancel or Event()
    given: set[Part | Skipped] = set()
    first_seen: dict[Part | Skipped, float] = {}
    last_change = time.monotonic()
    while True:
        began = time.monotonic()
        # Summaries first: files that were written before one are then sure to be listed.
        ended = {summary.parent for path in inputs for summary in _final_summaries(path)}
        found, now = find_files(inputs), time.monotonic()
        if any(part not in first_seen for part in found):
            last_change = now
        first_seen = {part: first_seen.get(part, now) for part in found}
        waiting = [part for part in found if part not in given]
        folders = {part.path.parent for part in found if part.path}
        over = ended and all(ended.intersection([folder, *folder.parents]) for folder in folders)
        if over or 0 < idle_seconds <= now - last_change:
            yield waiting
            return
        ready = [
            part
            for part in waiting
            if isinstance(part, Part) and _is_complete(part, now - first_seen[part])
        ]
        if ready:
            given.update(ready)
            yield list(ready)
        # A huge folder is looked through less often, or that would take a core.
        if cancel.wait(0 if ready else max(POLL_SECONDS, 10 * (now - began))):
            raise Cancelled("stopped on request")
