"""Fits a signal model to labelled reads."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ..engine.chemistry import Suitability
from ..engine.errors import InputError
from ..ext.resquiggle import align_to_levels
from .dataset import Dataset, Stretch
from .pores import PoreTable
from .sequence import kmer_indices
from .simulator import MARGIN, SignalModel, Spread, Term, quantiles, sum_terms

SAMPLES_A_DATASET = 6_000_000
HELD_OUT = 0.03
ROUNDS = 3
# Each table's first base and size. The motor, a dozen bases upstream, sets much of the dwell.
LEVEL_TABLES = [(-3, 5), (-4, 5), (-2, 5), (-5, 4), (0, 4), (-8, 4), (2, 4)]
NOISE_TABLES = [(-3, 5)]
DWELL_TABLES = [(-3, 4), (5, 3), (8, 3), (11, 3), (14, 3)]
SHRINKAGE = 15
"""Each k-mer counts as also seen this often with no effect."""
RESPONSE_TAPS = 5
MIN_BASES = 5000

Values = NDArray[np.float64]


def _fit_terms(
    bases: NDArray[np.uint8], target: Values, weights: Values, tables: list[tuple[int, int]]
) -> list[Term]:
    """Ridge regression on overlapping k-mers, one table at a time on what the others leave."""
    mean = np.average(target, weights=weights)
    residual = target - mean
    indices = [kmer_indices(bases, size, first) for first, size in tables]
    values = [np.zeros(4**size) for _, size in tables]
    for _ in range(3):
        for index, table in zip(indices, values, strict=True):
            residual += table[index]
            seen = np.bincount(index, weights, len(table)) + SHRINKAGE
            table[:] = np.bincount(index, weights * residual, len(table)) / seen
            residual -= table[index]
    values[0] += mean
    return [Term(first, table.astype(np.float32)) for (first, _), table in zip(tables, values, strict=True)]


class _Events:
    """Stretches end to end, with the statistics of each base's samples."""

    def __init__(self, stretches: list[Stretch]) -> None:
        self.signal = np.concatenate([stretch.signal for stretch in stretches])
        self.bases = np.concatenate([stretch.bases for stretch in stretches])
        self.dwells = np.concatenate([np.diff(s.starts, append=len(s.signal)) for s in stretches])
        self.stretch = np.repeat(np.arange(len(stretches)), [len(s.bases) for s in stretches])
        self.base_of = np.repeat(np.arange(len(self.bases)), self.dwells)
        # A context that runs over a stretch's end is not the read's.
        self.inner = np.concatenate([np.minimum(np.arange(n), np.arange(n)[::-1]) >= MARGIN for n in np.bincount(self.stretch)])
        self.inner &= self.dwells > 0
        self.means = self.mean_of(self.signal)

    def mean_of(self, samples: NDArray[np.floating]) -> Values:
        return np.bincount(self.base_of, samples, len(self.bases)) / np.maximum(self.dwells, 1)

    def by_stretch(self, values: Values, weights: Values) -> Values:
        totals = np.bincount(self.stretch, weights * values)
        return (totals / np.maximum(np.bincount(self.stretch, weights), 1))[self.stretch]


def _realigned(stretch: Stretch, level: list[Term]) -> Stretch:
    """With the signal rescaled to the levels, and its boundaries placed to the sample."""
    levels = sum_terms(level, stretch.bases)
    slope, intercept = np.polyfit(np.repeat(levels, np.diff(stretch.starts, append=len(stretch.signal))), stretch.signal, 1)
    # Misplaced boundaries flatten the slope, so match the spreads instead.
    slope = max(slope, 0.95 * stretch.signal.std() / max(levels.std(), 0.1), 0.1)
    signal = ((stretch.signal - intercept) / slope).astype(np.float32)
    positions = align_to_levels(signal, levels, 96, 3)
    return Stretch(signal, stretch.bases, np.searchsorted(positions, np.arange(len(levels))))


def _fit_levels(events: _Events, table: PoreTable | None) -> list[Term]:
    prior = [Term(table.first, table.levels)] if table else []
    target = events.means - (sum_terms(prior, events.bases) if prior else 0)
    weights = events.inner * np.minimum(events.dwells, 6) / 6
    return prior + _fit_terms(events.bases, target, weights, LEVEL_TABLES)


def _training_stretches(dataset: Dataset) -> list[Stretch]:
    order = np.random.default_rng(0).permutation(np.flatnonzero(~dataset.held_out(HELD_OUT)))
    enough = np.searchsorted(dataset.stretches["samples"][order].cumsum(), SAMPLES_A_DATASET) + 1
    return [dataset[index] for index in order[:enough]]


def fit_signal_model(datasets: Sequence[Dataset], table: PoreTable | None = None) -> SignalModel:
    """With a pore table, only the levels' departures from it are fitted, which needs far less data."""
    suitability = reduce(Suitability.joined, (dataset.suitability for dataset in datasets))
    stretches = [stretch for dataset in datasets for stretch in _training_stretches(dataset)]
    if sum(max(len(stretch.bases) - 2 * MARGIN, 0) for stretch in stretches) < MIN_BASES:
        raise InputError(f"a signal model needs at least {MIN_BASES} labelled bases")
    events = _Events(stretches)
    level = [Term(table.first, table.levels)] if table else _fit_levels(events, None)
    for _ in range(ROUNDS):
        stretches = [_realigned(stretch, level) for stretch in stretches]
        level = _fit_levels(events := _Events(stretches), table)

    long = events.inner & (events.dwells >= 8)
    offsets = (events.means - sum_terms(level, events.bases))[long]
    steps = events.means[events.base_of]
    reach = RESPONSE_TAPS // 2
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(steps, reach, "edge"), RESPONSE_TAPS)
    response = np.linalg.lstsq(neighbours[::7], events.signal[::7])[0]
    response /= response.sum()
    noise = events.signal - neighbours @ response

    weights = long.astype(float)
    log_noise = 0.5 * np.log(events.mean_of(noise**2) * events.dwells / np.maximum(events.dwells - 1, 1) + 1e-4)
    noise_terms = _fit_terms(events.bases, log_noise, weights, NOISE_TABLES)
    noise_left = log_noise - sum_terms(noise_terms, events.bases)
    read_noise = events.by_stretch(noise_left, weights)
    # Less what a deviation from so few samples varies by anyway.
    noise_variance = np.var((noise_left - read_noise)[long]) - np.mean(0.5 / (events.dwells[long] - 1))

    weights = events.inner.astype(float)
    log_dwell = np.log(np.maximum(events.dwells, 1))
    dwell_terms = _fit_terms(events.bases, log_dwell, weights, DWELL_TABLES)
    dwell_left = log_dwell - sum_terms(dwell_terms, events.bases)
    read_speed = events.by_stretch(dwell_left, weights)

    spread = Spread(
        level=float(offsets.std()),
        noise=float(np.sqrt(max(noise_variance, 0))),
        noise_correlation=float(np.corrcoef(noise[1:], noise[:-1])[0, 1]),
        read_noise=float(read_noise[long].std()),
        read_speed=float(read_speed[events.inner].std()),
        response=response.tolist(),
    )
    dwell_quantiles = quantiles(np.exp(dwell_left - read_speed)[events.inner])
    return SignalModel(suitability, level, noise_terms, dwell_terms, dwell_quantiles, spread)
