"""Labels one read: aligns its call, puts the reference in, and ties the bases to the signal."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.signal import MAD_TO_DEVIATION
from ..ext.resquiggle import align_to_levels, align_to_scores
from .dataset import LOCUS_BASES, Stretch, locus_number
from .pores import PoreTable
from .sequence import NOT_A_BASE, Columns, encode, kmer_indices
from .signal_model import SignalModel

BAND = 256
TOLL = 0.5
"""Steps are dear, or in a bad patch a wrong path would race ahead and pull the band with it."""
PIECE_STEPS = 24_000
"""A read is aligned piece by piece, which bounds the memory and follows its drift."""
PIECE_OVERLAP = 3000
SMOOTHING_BASES = 40
MAX_GAP = 12
"""A longer insertion or deletion is more likely the reference's fault than the call's."""
MIN_LOCAL_IDENTITY = 0.55
MAX_DWELL = 1500
MIN_STRETCH_SAMPLES = 1000

Floats = NDArray[np.float32]
Positions = NDArray[np.int32]


@dataclass(frozen=True)
class Label:
    """A sequence that spans a read's signal."""

    bases: NDArray[np.uint8]
    loci: NDArray[np.int64]
    """Each base's locus, or -1 where the base is not to be trusted."""


@dataclass(frozen=True)
class Timing:
    starts: NDArray[np.int64]
    """The first sample of each base."""
    doubtful: NDArray[np.bool_]


Resquiggler = Callable[[Floats, NDArray[np.uint8]], Timing]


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
    foreign |= _smoothed(columns.matches, 100) < MIN_LOCAL_IDENTITY
    foreign = _smoothed(foreign, 2 * MAX_GAP) > 0
    bins = (hit.r_st + position) // LOCUS_BASES
    numbers = [
        locus_number(hit.ctg, number * LOCUS_BASES) for number in range(bins[0], bins[-1] + 1)
    ]
    present = np.where(foreign, columns.in_call, columns.in_reference)
    bases = np.where(foreign, ours, theirs)[present]
    loci = np.where(foreign, -1, np.array(numbers)[bins - bins[0]])[present]
    return Label(bases, loci) if hit.strand > 0 else Label(3 - bases[::-1], loci[::-1])


def _align_pieces(steps: int, align: Callable[[slice, int, int], Positions]) -> Positions:
    """`align(steps, first base, possible starts)` gives positions counted from that base."""
    positions = np.empty(steps, np.int32)
    for start in range(0, max(steps - PIECE_OVERLAP, 1), PIECE_STEPS - PIECE_OVERLAP):
        piece = slice(start, start + PIECE_STEPS)
        first = int(positions[start - 1]) if start else 0
        positions[piece] = first + align(piece, first, 1 if start else BAND // 4)
    return positions


def _smoothed(values: NDArray[Any], width: int = SMOOTHING_BASES) -> NDArray[np.float64]:
    totals = np.pad(values, (width // 2 + 1, width // 2 - 1), "edge").cumsum()
    return (totals[width:] - totals[:-width]) / width


def _timing(positions: Positions, length: int, misfit: NDArray[Any], limit: float) -> Timing:
    """Bases are doubtful where the mean misfit of a base, over its neighbours, passes `limit`."""
    starts = np.searchsorted(positions, np.arange(length))
    dwells = np.bincount(positions, minlength=length)
    per_base = np.bincount(positions, misfit, length) / np.maximum(dwells, 1)
    return Timing(starts, (dwells == 0) | (_smoothed(per_base) > limit))


def table_resquiggler(table: PoreTable | SignalModel, max_residual: float = 0.14) -> Resquiggler:
    def resquiggle(signal: Floats, bases: NDArray[np.uint8]) -> Timing:
        levels = table.levels_of(bases)
        # The read's own composition moved its median and MAD; move the levels likewise.
        centre = np.median(levels)
        levels = (levels - centre) / max(MAD_TO_DEVIATION * np.median(np.abs(levels - centre)), 0.1)
        misfit = np.empty(len(signal))

        def align(piece: slice, first: int, starts: int) -> Positions:
            observed, expected = signal[piece], levels[first : first + PIECE_STEPS + BAND]
            positions = align_to_levels(observed, expected, BAND, starts, TOLL)
            if positions[-1] - positions[0] > 50:
                slope, intercept = np.polyfit(expected[positions[::4]], observed[::4], 1)
                expected = (expected * np.clip(slope, 0.7, 1.4) + intercept).astype(np.float32)
                positions = align_to_levels(observed, expected, BAND, starts, TOLL)
            misfit[piece] = np.minimum((observed - expected[positions]) ** 2, 1)
            return positions

        return _timing(_align_pieces(len(signal), align), len(bases), misfit, max_residual)

    return resquiggle


def model_resquiggler(
    scores_of: Callable[[Floats], Floats], stride: int, history: int, max_loss: float = 1.35
) -> Resquiggler:
    """`scores_of` gives log P(move | state) by frame. A `history` of 0 stands for plain CTC."""

    def resquiggle(signal: Floats, bases: NDArray[np.uint8]) -> Timing:
        states = kmer_indices(bases[::-1], history, 0)[::-1]
        stay = np.ascontiguousarray(states, np.int32)
        enter = (np.roll(states, 1) + (bases + 1).astype(np.int64) * 4**history).astype(np.int32)
        frames = len(signal) // stride
        misfit = np.empty(frames)

        def align(piece: slice, first: int, starts: int) -> Positions:
            scores = scores_of(signal[piece.start * stride : min(piece.stop, frames) * stride])
            ahead = slice(first, first + PIECE_STEPS + BAND)
            positions = align_to_scores(scores, stay[ahead], enter[ahead], BAND, starts)
            stepped = np.diff(positions, prepend=positions[0]) > 0
            columns = np.where(stepped, enter[ahead][positions], stay[ahead][positions])
            misfit[piece] = -scores[np.arange(len(scores)), columns]
            return positions

        timing = _timing(_align_pieces(frames, align), len(bases), misfit, max_loss)
        return Timing(timing.starts * stride, timing.doubtful)

    return resquiggle


def cut_stretches(signal: Floats, label: Label, timing: Timing, read: int) -> Iterator[Stretch]:
    """The runs of trusted bases, cut where the locus changes."""
    bounds = np.append(timing.starts, len(signal))
    loci = np.where(timing.doubtful | (np.diff(bounds) > MAX_DWELL), -1, label.loci)
    for first, end in pairwise([0, *np.flatnonzero(np.diff(loci)) + 1, len(loci)]):
        if loci[first] >= 0 and bounds[end] - bounds[first] >= MIN_STRETCH_SAMPLES:
            samples = signal[bounds[first] : bounds[end]]
            starts = bounds[first:end] - bounds[first]
            yield Stretch(samples, label.bases[first:end], starts, int(loci[first]), read)
