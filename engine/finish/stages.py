"""The steps of finishing after splitting. Each takes a call, and gives it changed."""

from collections.abc import Callable

from ..calls import Call
from .adapters import front_adapter_end, rear_adapter_length
from .align import Reference
from .samples import Barcoding

Stage = Callable[[Call], Call]


def classify(barcoding: Barcoding, call: Call) -> Call:
    found = barcoding.classify(call.sequence, call.source.run)
    if not found.barcode:
        return call
    ends = found.front, found.rear
    return call.changed(barcode=found.barcode, barcode_score=found.score, barcode_bases=ends)


def insert_of(sequence: str, front: int = 0, rear: int = 0) -> tuple[int, int]:
    """The start and end of the bases to keep, given how many at each end are a barcode's."""
    # An unclassified read keeps whatever barcode it has, for a second try with `demux`.
    start = front or front_adapter_end(sequence, spare_barcodes=True)
    end = len(sequence) - (rear or rear_adapter_length(sequence))
    return (start, end) if start < end else (0, len(sequence))


def trim(keep_barcodes: bool, call: Call) -> Call:
    start, end = insert_of(call.sequence, *(() if keep_barcodes else call.barcode_bases))
    return call.trimmed(start, end) if end - start < len(call.sequence) else call


def align(reference: Reference, call: Call) -> Call:
    return call.changed(alignments=reference.align(call.read_id, call.sequence))
