"""Deals the input out to shards: equal runs of bytes, in input order, cut within files too."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..readers import Part, ReaderProcess
from ..reads import Skipped
from ..tally import total_size

SHARD_BYTES = 1 << 30
SHARDS_A_WORKER = 4
MIN_SHARD_BYTES = 1 << 20
MAX_SHARDS = 100_000


def shards_for_cluster(parts: list[Part | Skipped], workers: int) -> int:
    """Several for each worker, so that a slow or lost one does not hold up the end."""
    size = total_size(parts)
    wanted = max(size // SHARD_BYTES, SHARDS_A_WORKER * max(workers, 4))
    return max(min(wanted, size // MIN_SHARD_BYTES, MAX_SHARDS), 2)


def listing(parts: list[Part | Skipped]) -> list[list[Any]]:
    """As JSON holds it: each path, with its size or the reason to skip it."""
    return [
        [str(part.path), part.size if isinstance(part, Part) else part.reason] for part in parts
    ]


def shard_parts(files: list[list[Any]], shard: int, shards: int) -> Iterator[Part | Skipped]:
    """`shard` counts from 1. Shards agree on a cut because each works it out the same way."""
    sizes = [max(size, 1) if isinstance(size, int) else 1 for _, size in files]
    first, last = (sum(sizes) * number // shards for number in (shard - 1, shard))
    start = 0
    with ExitStack() as stack:
        reader = None
        for (name, detail), size in zip(files, sizes, strict=True):
            low, high = max(first - start, 0), min(last - start, size)
            start += size
            if low >= high:
                continue
            if isinstance(detail, str):
                yield Skipped(Path(name), detail)
            elif high - low == size:
                yield Part(Path(name), size=size)
            else:
                reader = reader or stack.enter_context(ReaderProcess())
                reads = reader.survey(Path(name)).reads
                if reads or high == size:
                    stop = None if high == size else reads * high // size
                    yield Part(Path(name), reads * low // size, stop, high - low)
