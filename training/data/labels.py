"""Labels one read: aligns its call, puts the reference in, and cuts out what can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import NOT_A_BASE, Columns, encode, smoothed
from .dataset import LOCUS_BASES, Stretch, locus_number
from .resquiggle import Floats, Timing

MAX_GAP = 12
"""A longer insertion or deletion is more likely the reference's fault than the call's."""
MIN_LOCAL_IDENTITY = 0.55
MAX_DWELL = 1500
MIN_STRETCH_SAMPLES = 1000


@dataclass(frozen=True)
class Label:
    """A sequence that spans a read's signal."""

    bases: NDArray[np.uint8]
    loci: NDArray[np.int64]
    """Each base's locus, or -1 where the base is not to be trusted."""


def label_call(aligner: Any, call: str, min_identity: float) -> Label | str:
    """The call with each well-aligned stretch replaced by the reference, or why there is none."""
    hits = sorted((hit for hit in aligner.map(call) if hit.is_primary), key=lambda hit: -hit.mlen)
    if not hits:
        return "unmapped"
    kept = []
    for hit in hits:
        shared = (min(hit.q_en, other.q_en) - max(hit.q_st, other.q_st) for other in kept)
        columns = sum(min(length, MAX_GAP) if gap else length for length, gap in hit.cigar)
        if hit.mlen >= min_identity * columns and all(bases <= 0 for bases in shared):
            kept.append(hit)
    if not kept:
        return "low identity"
    called = encode(call) % 4
    parts, done = [], 0
    for hit in sorted(kept, key=lambda hit: hit.q_st):
        parts += [_untrusted(called[done : hit.q_st]), _label_hit(aligner, hit, called)]
        done = hit.q_en
    parts.append(_untrusted(called[done:]))
    return Label(
        np.concatenate([part.bases for part in parts]),
        np.concatenate([part.loci for part in parts]),
    )


def _untrusted(bases: NDArray[np.uint8]) -> Label:
    return Label(bases, np.full(len(bases), -1))


def _label_hit(aligner: Any, hit: Any, called: NDArray[np.uint8]) -> Label:
    """Where the reference is plainly not the sample's, the call stays, since it fits the signal."""
    columns = Columns.of(aligner, hit, called)
    position = columns.reference_position
    ours, theirs = columns.called[columns.call_position], columns.reference[position]
    foreign = (columns.gap_length > MAX_GAP) | (theirs == NOT_A_BASE)
    foreign |= smoothed(columns.matches, 100) < MIN_LOCAL_IDENTITY
    foreign = smoothed(foreign, 2 * MAX_GAP) > 0
    bins = (hit.r_st + position) // LOCUS_BASES
    numbers = [
        locus_number(hit.ctg, number * LOCUS_BASES) for number in range(bins[0], bins[-1] + 1)
    ]
    present = np.where(foreign, columns.in_call, columns.in_reference)
    bases = np.where(foreign, ours, theirs)[present]
    loci = np.where(foreign, -1, np.array(numbers)[bins - bins[0]])[present]
    return Label(bases, loci) if hit.strand > 0 else Label(3 - bases[::-1], loci[::-1])


def cut_stretches(signal: Floats, label: Label, timing: Timing, read: int) -> Iterator[Stretch]:
    """The runs of trusted bases, cut where the locus changes."""
    bounds = np.append(timing.starts, len(signal))
    loci = np.where(timing.doubtful | (np.diff(bounds) > MAX_DWELL), -1, label.loci)
    for first, end in pairwise([0, *np.flatnonzero(np.diff(loci)) + 1, len(loci)]):
        if loci[first] >= 0 and bounds[end] - bounds[first] >= MIN_STRETCH_SAMPLES:
            samples = signal[bounds[first] : bounds[end]]
            starts = bounds[first:end] - bounds[first]
            yield Stretch(samples, label.bases[first:end], starts, int(loci[first]), read)
