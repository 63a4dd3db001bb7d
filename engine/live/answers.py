"""What a live caller gives back."""

from dataclasses import dataclass, field

from ..calls import Alignment, Barcode


@dataclass(frozen=True, slots=True)
class Answer:
    """A read's call so far."""

    channel: int
    read_id: str
    delay: float
    """Seconds from the push of the oldest chunk that it answers until it was ready."""
    sequence: str = ""
    qualities: bytes = field(default=b"", repr=False)
    first_base: int = 0
    """How many bases came before `sequence`: an adapter's, or those of a very long read."""
    samples: int = 0
    signal_start: int = 0
    barcode: Barcode | None = None
    alignments: tuple[Alignment, ...] = ()
    dropped: bool = False


@dataclass
class LiveCounts:
    """Once no work is left, chunks = answered_chunks + dropped_chunks + outdated_chunks."""

    reads: int = 0
    dropped_reads: int = 0
    chunks: int = 0
    answered_chunks: int = 0
    dropped_chunks: int = 0
    outdated_chunks: int = 0
    """Their read had ended before they could be answered."""
    samples: int = 0
    network_samples: int = 0
