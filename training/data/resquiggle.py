"""Ties a read's bases to its signal, by the level that each k-mer should give."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import smoothed
from ...engine.models.signal_rules import QUANTILE
from ...engine.signal.scaling import rescaled
from ...ext.resquiggle import align_to_levels
from ..simulation.signal_model import SignalModel
from .pores import PoreTable

BAND = 256
TOLL = 0.5
"""Steps are dear, or in a bad patch a wrong path would race ahead and pull the band with it."""
PIECE_STEPS = 24_000
"""A read is aligned piece by piece, which bounds the memory and follows its drift."""
PIECE_OVERLAP = 3000
SMOOTHING_BASES = 40
MAX_MISFIT = 0.14
"""Of the mean squared error around a base that is trusted."""
PROBE_STEPS = 1000
"""How much must fit for a path to count as found, and not fit for it to count as lost."""
SEARCH_BASES = 3000
FIRST_CHOICES = BAND // 4
TRIMMED_BASES = 300
"""The most that a call is taken to have lost from its front, with adapter and barcode."""

Floats = NDArray[np.float32]
Levels = PoreTable | SignalModel
Path = tuple[NDArray[np.int32], NDArray[Any]]
"""Each step's base, and how badly it fits."""
Align = Callable[[int, int, int, int], Path]
"""Aligns the steps from `start` to `stop`, beginning on any of `choices` bases from `first`."""


@dataclass(frozen=True)
class Timing:
    starts: NDArray[np.int64]
    """The first sample of each base."""
    doubtful: NDArray[np.bool_]


def _doubtful(path: Path) -> NDArray[np.bool_]:
    """By base: whether it has no step, or the mean misfit of its neighbours passes the limit."""
    dwells = np.bincount(path[0])
    per_base = np.bincount(*path) / np.maximum(dwells, 1)
    return (dwells == 0) | (smoothed(per_base, SMOOTHING_BASES) > MAX_MISFIT)


def _fitting_steps(path: Path) -> NDArray[np.bool_]:
    own = path[0] - path[0][0]
    return ~_doubtful((own, path[1]))[own]


def _find_again(
    align: Align, step: int, base: int, steps: int, length: int
) -> tuple[int, int] | None:
    """A step and its base, somewhere after a path was lost at `step` and `base`."""
    gap = PROBE_STEPS
    while (start := step + gap) + PROBE_STEPS <= steps:
        # A stall holds the read back, and a call that is nonsense takes it far ahead.
        expected = base + (length - base) * gap // (steps - step)
        firsts = range(
            max(expected - SEARCH_BASES, base), min(expected + SEARCH_BASES, length), BAND // 2
        )
        probes = [(align(start, start + PROBE_STEPS, first, BAND // 2), first) for first in firsts]
        if probes:
            path, first = min(probes, key=lambda probe: probe[0][1].mean())
            if _fitting_steps(path).mean() > 0.9:
                return start, first + int(path[0][0])
        gap += min(gap, PIECE_STEPS)
    return None


def _find_start(align: Align, steps: int, length: int) -> int:
    """The first step from which the opening bases fit, which for a trimmed call is not 0."""
    for lost in range(0, TRIMMED_BASES, FIRST_CHOICES // 2):
        start = lost * steps // (length + lost)
        path = align(start, min(start + PROBE_STEPS, steps), 0, FIRST_CHOICES)
        if _fitting_steps(path).mean() > 0.7:
            return start
    return 0


def _timing(align: Align, steps: int, length: int) -> Timing:
    """Piece by piece. Open pore, a stall or a bad patch of the call may lose the path."""
    positions, misfit = np.full(steps, length - 1, np.int32), np.full(steps, 100 * MAX_MISFIT)
    start, first, choices = _find_start(align, steps, length), 0, FIRST_CHOICES
    positions[:start] = 0
    while True:
        stop = min(start + PIECE_STEPS, steps)
        path = align(start, stop, first, choices)
        positions[start:stop], misfit[start:stop] = first + path[0], path[1]
        held = np.flatnonzero(smoothed(_fitting_steps(path), PROBE_STEPS) > 0.8)
        end = start + (int(held[-1]) if len(held) else 0)
        found = None
        if end < stop - 2 * PROBE_STEPS:
            found = _find_again(align, end, int(positions[end]), steps, length)
        if found:
            (start, first), choices = found, 1
            misfit[stop:start] = 100 * MAX_MISFIT
        elif stop == steps or end < stop - PIECE_STEPS // 2:
            break
        else:
            start, choices = stop - PIECE_OVERLAP, 1
            first = int(positions[start - 1])
    # A lost path may have run past the base at which the true one was found again.
    ordered = np.minimum.accumulate(positions[::-1])[::-1]
    misfit[ordered != positions] = 100 * MAX_MISFIT
    doubtful = np.ones(length, bool)
    doubtful[: ordered[-1] + 1] = _doubtful((ordered, misfit))
    return Timing(np.searchsorted(ordered, np.arange(length)), doubtful)


def resquiggle(signal: Floats, bases: NDArray[np.uint8], table: Levels) -> Timing:
    # The read's own composition moved its scaling; move the levels likewise.
    levels = rescaled(table.levels_of(bases), QUANTILE)

    def align(start: int, stop: int, first: int, choices: int) -> Path:
        observed, expected = signal[start:stop], levels[first : first + stop - start + BAND]
        positions = align_to_levels(observed, expected, BAND, choices, TOLL)
        if stop - start > PROBE_STEPS and positions[-1] - positions[0] > 50:
            slope, intercept = np.polyfit(expected[positions[::4]], observed[::4], 1)
            expected = (expected * np.clip(slope, 0.7, 1.4) + intercept).astype(np.float32)
            positions = align_to_levels(observed, expected, BAND, choices, TOLL)
        return positions, np.minimum((observed - expected[positions]) ** 2, 1)

    return _timing(align, len(signal), len(bases))
