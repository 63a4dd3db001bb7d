"""Deals the input out to shards: equal runs of bytes, in input order, cut within files too.

The plan only shares out the work. Whatever it gets wrong, because a file changes or cannot be
read, is left uncovered, and the shard that ends the run calls it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from ..pipeline.tally import total_size
from ..readers import Part, Readers
from ..readers.parts import Stamp
from ..reads import Skipped
from .folder import RunFolder

SHARD_BYTES = 1 << 30
SHARDS_A_WORKER = 4
MIN_SHARD_BYTES = 1 << 20
MAX_SHARDS = 100_000
UNDEALT = 0
"""In place of a shard, for the files of a run of format 1, which stored no cuts."""


class Share(NamedTuple):
    """Reads `start` up to `stop` of a file, for the `shard` that counts from 1."""

    shard: int
    path: str
    file_size: int
    start: int
    stop: int | None
    size: int


def shards_for_cluster(parts: list[Part | Skipped], workers: int) -> int:
    """Several for each worker, so that a slow or lost one does not hold up the end."""
    size = total_size(parts)
    wanted = max(size // SHARD_BYTES, SHARDS_A_WORKER * max(workers, 4))
    return max(min(wanted, size // MIN_SHARD_BYTES, MAX_SHARDS), 2)


def deal(folder: RunFolder, parts: list[Part | Skipped], shards: int) -> Iterator[Share]:
    total, offset = max(total_size(parts), 1), 0
    with ExitStack() as stack:
        reader = None
        for part in (part for part in parts if isinstance(part, Part)):
            path, size, end = folder.relative(part.path), part.size, offset + part.size
            shard, start, reads = min(offset * shards // total + 1, shards), 0, 0
            if shard * total // shards < end:
                reader = reader or stack.enter_context(Readers())
                reads = reader.survey(part.path).reads
            while reads and (cut := shard * total // shards) < end:
                if (stop := reads * (cut - offset) // size) > start:
                    yield Share(shard, path, size, start, stop, size * (stop - start) // reads)
                shard, start = shard + 1, stop
            yield Share(shard, path, size, start, None, size - size * start // max(reads, 1))
            offset = end


def shard_parts(folder: RunFolder, plan: list[Any], shard: int) -> list[Part]:
    parts = []
    for share in (share for share in map(Share._make, plan) if share.shard == shard):
        path = folder.absolute(share.path)
        with suppress(OSError):  # The run's end looks for it again.
            parts.append(Part(path, share.start, share.stop, share.size, Stamp.of(path.stat())))
    return parts
