"""Finds sequencing adapters at a read's ends."""

from ...ext.edits import Patterns
from ..support.fastx import reverse_complement

# The ligation adapter's end, which all kits share: the bases before it differ, and call badly.
LIGATION = "CTTCGTTCAGTTACGTATTGCT"
RAPID = "GTTTTCGCATTTATCGTGAAACGCTTTCGCGTTTTTCGTGCGCCGCTTCA"
LIGATION_EDITS, RAPID_EDITS, STUB_EDITS = 5, 14, 2
LIGATION_REACH, RAPID_REACH, STUB_REACH = 90, 200, 24
# A strand slips out before all of its last adapter is read, and often leaves only a stub.
_REAR = Patterns([LIGATION[:-1], LIGATION[-13:-1]])
# What comes just before the rapid adapter where there is no barcode, in later and earlier kits.
_BARE_RAPID = ["TTGGGTGTTTAACC" + RAPID, LIGATION[-14:] + RAPID]
_FRONT = Patterns([LIGATION, RAPID, *_BARE_RAPID])
BARE_EDITS, SHORTEST_BARCODE = 3, 12


def front_adapter_end(sequence: str, spare_barcodes: bool = False) -> int:
    """0 where there is none. A rapid barcode lies before the rapid adapter, so to spare barcodes,
    known or not, that adapter is cut off only where it plainly has none."""
    (ligation, rapid, *bare), (ligation_end, rapid_end, *_) = _FRONT.search(sequence[:RAPID_REACH])
    is_bare = min(bare) - rapid <= BARE_EDITS or rapid_end < len(RAPID) + SHORTEST_BARCODE
    if rapid <= RAPID_EDITS and (is_bare or not spare_barcodes):
        return rapid_end
    return ligation_end if ligation <= LIGATION_EDITS and ligation_end <= LIGATION_REACH else 0


def rear_adapter_length(sequence: str) -> int:
    tail = reverse_complement(sequence[-LIGATION_REACH:])
    (whole, stub), (whole_end, stub_end) = _REAR.search(tail)
    if whole <= LIGATION_EDITS:
        return whole_end
    return stub_end if stub <= STUB_EDITS and stub_end <= STUB_REACH else 0
