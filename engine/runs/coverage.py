"""Which reads of each input file have been dealt with. All others are still to be tried."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ..readers import Part

Span = tuple[int, int]
END = 1 << 62
"""The end of a file that was read to its end and found whole."""
MAX_GAPS = 8
"""Each gap opens the file again, so past this many it is read straight through."""


def merged(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        elif start < stop:
            joined.append((start, stop))
    return joined


def between_spans(spans: Iterable[Span], start: int, stop: int) -> Iterator[Span]:
    """What merged `spans` leave of `start` up to `stop`."""
    for first, last in (*spans, (END, END)):
        if start < min(first, stop):
            yield start, min(first, stop)
        start = max(start, last)


@dataclass(frozen=True)
class Source:
    """An input file in one state."""

    path: str
    """From the run folder."""
    size: int
    modified: int = 0
    reads: int = 0
    """As far as it has been opened."""
    covered: tuple[Span, ...] = ()
    """The reads that were called, repeated an id, or were not asked for."""

    def joined(self, other: "Source | None") -> "Source":
        other = other or self
        covered = merged([*self.covered, *other.covered])
        return replace(self, reads=max(self.reads, other.reads), covered=tuple(covered))

    @property
    def is_whole(self) -> bool:
        return self.covered == ((0, END),)


def parts_left(part: Part, source: Source | None, again: Iterable[Span] = ()) -> list[Part]:
    """What `source` does not cover of `part`, and the spans that must be read `again`."""
    if source is None:
        return [part]
    stop = END if part.stop is None else part.stop
    spans = merged([*between_spans(source.covered, part.start, stop), *again])
    if len(spans) > MAX_GAPS:
        spans = [(spans[0][0], spans[-1][1])]
    bytes_a_read = part.size / max(min(stop, source.reads) - part.start, 1)
    return [
        replace(
            part,
            start=first,
            stop=None if last == END else last,
            size=round(bytes_a_read * max(min(last, source.reads) - first, 0)),
        )
        for first, last in spans
    ]
