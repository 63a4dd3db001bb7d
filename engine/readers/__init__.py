"""Reads POD5, FAST5 and SLOW5/BLOW5 in a child process."""

import logging
from collections.abc import Callable, Generator, Iterable

from ..reads import Read, Skipped
from .discovery import PathLike, find_parts
from .parts import Finished, Opened, Part
from .process import ReaderProcess

__all__ = ["Finished", "Opened", "Part", "PathLike", "ReaderProcess", "find_parts", "open_reads"]

logger = logging.getLogger(__name__)


def log_skipped(skipped: Skipped) -> None:
    logger.warning("skipped %s", skipped)


def open_reads(
    inputs: PathLike | Iterable[PathLike],
    read_ids: Iterable[str] | None = None,
    on_skip: Callable[[Skipped], None] = log_skipped,
) -> Generator[Read]:
    """The reads of files and folders, lazily. What cannot be read goes to `on_skip`."""
    parts = find_parts(inputs)
    with ReaderProcess(None if read_ids is None else frozenset(read_ids)) as reader:
        for item in reader.read(parts):
            if isinstance(item, Read):
                yield item
            elif isinstance(item, Skipped):
                on_skip(item)
