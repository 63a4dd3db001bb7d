"""Reads POD5, FAST5 and SLOW5/BLOW5 in child processes."""

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from itertools import cycle

from ..errors import InputError
from ..reads import Read, Skipped
from .discovery import SUFFIXES, PathLike, find_files
from .process import Opened, Part, ReaderProcess

__all__ = ["Opened", "Part", "PathLike", "find_parts", "open_reads", "read_parts"]

logger = logging.getLogger(__name__)

PARTS_AHEAD = 4
"""Parts that each reader is told of in advance, so that small files follow without a pause."""


def find_parts(inputs: PathLike | Iterable[PathLike]) -> list[Part | Skipped]:
    """Each signal file among files and folders as one part. Finding none is an error."""
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    found = find_files(paths)
    if not found:
        raise InputError(f"no {', '.join(SUFFIXES)} files in {', '.join(map(str, paths))}")
    return [item if isinstance(item, Skipped) else Part(item) for item in found]


def read_parts(
    parts: Iterable[Part | Skipped], wanted: frozenset[str] | None = None, readers: int = 1
) -> Generator[Opened | Read | Skipped]:
    """The parts' reads in order, with what could not be read in its place."""
    with ExitStack() as stack:
        turns = cycle([stack.enter_context(closing(ReaderProcess(wanted))) for _ in range(readers)])
        waiting: deque[ReaderProcess | Skipped] = deque()

        def oldest() -> Iterable[Opened | Read | Skipped]:
            source = waiting.popleft()
            return [source] if isinstance(source, Skipped) else source.next_part()

        for part in parts:
            if isinstance(part, Skipped):
                waiting.append(part)
            else:
                waiting.append(reader := next(turns))
                reader.submit(part)
            if len(waiting) >= readers * PARTS_AHEAD:
                yield from oldest()
        while waiting:
            yield from oldest()


def log_skipped(skipped: Skipped) -> None:
    logger.warning("skipped %s", skipped)


def open_reads(
    inputs: PathLike | Iterable[PathLike],
    read_ids: Iterable[str] | None = None,
    on_skip: Callable[[Skipped], None] = log_skipped,
) -> Generator[Read]:
    """The reads of files and folders, lazily. What cannot be read goes to `on_skip`."""
    wanted = None if read_ids is None else frozenset(read_ids)
    with closing(read_parts(find_parts(inputs), wanted)) as items:
        for item in items:
            if isinstance(item, Read):
                yield item
            elif isinstance(item, Skipped):
                on_skip(item)
