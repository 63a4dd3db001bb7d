"""Finds which barcode a read bears, and where it ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...ext.edits import MAX_PATTERN, Patterns
from ..calls import Barcode
from .kits import Kit

SEARCHED_BASES = 175
FLANK_BASES = 10
"""This much of each flank is matched with the barcode, which pins down where it lies."""
LEADS = ((0.24, 3), (0.28, 5))
"""Up to each share of edits, the lead over the next barcode that is needed."""
SURE_LEAD = 6
"""A lead over the next barcode of this many edits is enough at any distance."""
FLANK_ERROR = 0.35

_COMPLEMENTS = str.maketrans("ACGTacgt", "TGCAtgca")


def reverse_complement(sequence: str) -> str:
    return sequence.translate(_COMPLEMENTS)[::-1]


@dataclass(frozen=True, slots=True)
class Classification:
    barcode: Barcode | None = None
    score: float = 0.0
    front: int = 0
    rear: int = 0
    """How many bases at each end are the barcode's, with its flanks and all outside them."""


@dataclass(frozen=True, slots=True)
class _Match:
    number: int
    score: float
    length: int
    sure: bool


class Classifier:
    """Reports only `barcodes`. The kit's others still compete, so that a stray one is not taken
    for the nearest that was listed."""

    def __init__(self, kit: Kit, barcodes: Sequence[Barcode], both_ends: bool = False) -> None:
        self._two_ended, self._both_ends = len(kit.ends) > 1, both_ends
        names = list(kit.ends[0].barcodes)
        listed = {barcode.name: barcode for barcode in barcodes}
        self._barcodes = [listed.get(name) for name in names]
        self._count = len(names)
        patterns, self._rests = [], []
        for end in kit.ends[: 1 if kit.ends[0] == kit.ends[-1] else 2]:
            flank = min(FLANK_BASES, (MAX_PATTERN - max(map(len, end.barcodes.values()))) // 2)
            patterns += [
                end.outer[-flank:] + end.barcodes[name] + end.inner[:flank] for name in names
            ]
            rest = end.inner[flank:]
            self._rests.append((Patterns([rest[-MAX_PATTERN:]]), len(rest)) if rest else None)
        self._patterns, self._lengths = Patterns(patterns), list(map(len, patterns))

    def _match(self, text: str) -> _Match | None:
        distances, ends = self._patterns.search(text[:SEARCHED_BASES])
        best = int(distances.argmin())
        variant, number = divmod(best, self._count)
        distance, length = int(distances[best]), int(ends[best])
        error = distance / self._lengths[best]
        distances[number :: self._count] = (
            distance + SURE_LEAD - 1 if self._count == 1 else MAX_PATTERN
        )
        lead = int(np.minimum.reduce(distances)) - distance
        if lead < next((needed for most, needed in LEADS if error <= most), SURE_LEAD):
            return None
        if rest := self._rests[variant]:
            pattern, size = rest
            (rest_distance,), (rest_end,) = pattern.search(
                text[length : length + size * 5 // 4 + 2]
            )
            length += int(rest_end) if rest_distance <= FLANK_ERROR * size else size * 3 // 4
        return _Match(number, 1 - error, length, lead >= SURE_LEAD)

    def __call__(self, sequence: str) -> Classification:
        reach = 2 * SEARCHED_BASES
        front = self._match(sequence[:reach])
        rear = self._match(reverse_complement(sequence[-reach:])) if self._two_ended else None
        if front and rear and front.number != rear.number:
            # Two clear barcodes make a chimera, but a marginal one does not unseat a clear one.
            if front.sure == rear.sure:
                return Classification()
            front, rear = (front, None) if front.sure else (None, rear)
        found = front or rear
        if found is None or (self._both_ends and not (front and rear)):
            return Classification()
        return Classification(
            self._barcodes[found.number],
            max(match.score for match in (front, rear) if match),
            front.length if front else 0,
            rear.length if rear else 0,
        )
