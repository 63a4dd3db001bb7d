"""Reads POD5, FAST5 and SLOW5/BLOW5 in child processes."""

import logging
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import SkippedInput
from ..reads import Read, Skipped
from ..support.arguments import ReadId, as_read_ids, check_callbacks
from .discovery import PathLike, as_paths, find_parts
from .parts import Part
from .pool import Readers

__all__ = ["Part", "PathLike", "Readers", "find_parts", "open_reads"]

logger = logging.getLogger(__name__)


def log_skipped(skipped: Skipped) -> None:
    logger.warning("skipped %s", skipped)


def open_reads(
    inputs: PathLike | Iterable[PathLike],
    read_ids: ReadId | Iterable[ReadId] | None = None,
    on_skip: Callable[[Skipped], None] | None = None,
) -> Generator[Read]:
    """The reads of files and folders, lazily.

    What cannot be read goes to `on_skip`. Without one, it raises `SkippedInput` after the last
    good read.
    """
    check_callbacks(on_skip=on_skip)
    wanted = None if read_ids is None else as_read_ids(read_ids)
    return _open_reads(as_paths(inputs), wanted, on_skip)


def _open_reads(
    paths: list[Path], wanted: frozenset[str] | None, on_skip: Callable[[Skipped], None] | None
) -> Generator[Read]:
    parts, missing = find_parts(paths), set(wanted or ())
    unheard: list[Skipped] = []
    report = on_skip or unheard.append
    with Readers(wanted) as readers:
        for batch in readers.read(parts):
            missing.difference_update(batch.reads.ids)
            for read in batch.reads.unpacked():
                yield replace(read, signal=read.signal.copy(), sample=batch.sample)
                readers.check_owner()
            for skipped in batch.skipped:
                report(skipped)
    if wanted and missing == wanted:
        report(Skipped(None, f"the list of read ids: none of its {len(wanted):,} is in the input"))
    elif wanted and missing:
        logger.warning("%d of the %d listed reads were not found", len(missing), len(wanted))
    if unheard:
        raise SkippedInput(unheard)
