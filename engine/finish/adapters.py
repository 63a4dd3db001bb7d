"""Finds sequencing adapters at a read's ends."""

from functools import cache

from ...ext.edits import Patterns
from .barcodes import Classifier, reverse_complement
from .kits import load_kit

# The ligation adapter's end, which all kits share: the bases before it differ, and call badly.
LIGATION = "CTTCGTTCAGTTACGTATTGCT"
RAPID = "GTTTTCGCATTTATCGTGAAACGCTTTCGCGTTTTTCGTGCGCCGCTTCA"
LIGATION_EDITS, RAPID_EDITS, STUB_EDITS = 5, 14, 2
LIGATION_REACH, RAPID_REACH, STUB_REACH = 90, 200, 24
# A strand slips out before all of its last adapter is read, and often leaves only a stub.
_FRONT = Patterns([LIGATION, RAPID])
_REAR = Patterns([LIGATION[:-1], LIGATION[-13:-1]])


@cache
def _rapid_barcodes() -> Classifier:
    return Classifier(load_kit("SQK-RBK114-96"), [])


def front_adapter_end(sequence: str, spare_barcodes: bool = False) -> int:
    """0 where there is none. A rapid barcode lies before the rapid adapter, and goes with it
    unless it is spared for demultiplexing later."""
    (ligation, rapid), (ligation_end, rapid_end) = (
        row.tolist() for row in _FRONT.search(sequence[:RAPID_REACH])
    )
    if rapid <= RAPID_EDITS and not (spare_barcodes and _rapid_barcodes()(sequence).front):
        return rapid_end
    return ligation_end if ligation <= LIGATION_EDITS and ligation_end <= LIGATION_REACH else 0


def rear_adapter_length(sequence: str) -> int:
    tail = reverse_complement(sequence[-LIGATION_REACH:])
    (whole, stub), (whole_end, stub_end) = (row.tolist() for row in _REAR.search(tail))
    if whole <= LIGATION_EDITS:
        return whole_end
    return stub_end if stub <= STUB_EDITS and stub_end <= STUB_REACH else 0
