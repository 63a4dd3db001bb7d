"""Fits a signal model to labelled reads."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import kmer_indices
from ...engine.errors import InputError
from ...engine.models.chemistry import Suitability
from ...ext.resquiggle import align_to_levels
from ..data.dataset import Dataset, Stretch, main_scaling
from ..data.pores import LEAD, PoreTable
from .signal_model import (
    MARGIN,
    SEQUENCE_ORDER,
    STYLE,
    LearnedTexture,
    SignalModel,
    Term,
    sum_terms,
)
from .texture_fit import fit_texture

SAMPLES_A_DATASET = 6_000_000
HELD_OUT = 0.03
ROUNDS = 3
# Each table's first base and size.
LEVEL_TABLES = [(-3, 5), (-4, 5), (-2, 5), (-5, 4), (0, 4), (-8, 4), (2, 4), (-4, 7)]
SHRINKAGE = 50
"""Each k-mer counts as also seen this often with no effect."""
MIN_DWELL = 2
"""Without a least dwell, the alignment explains noise by racing through bases."""
TOLL = 0.06
MIN_BASES = 5000
LOCUS_KMER = 15
"""Long enough that two of them seldom match by chance."""
POOLED_COUNTS = 100

Values = NDArray[np.floating]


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
    return [
        Term(first, table.astype(np.float32))
        for (first, _), table in zip(tables, values, strict=True)
    ]


class _Events:
    """Stretches end to end, with the statistics of each base's samples."""

    def __init__(self, stretches: list[Stretch]) -> None:
        self.bases = np.concatenate([stretch.bases for stretch in stretches])
        self.dwells = np.concatenate([np.diff(s.starts, append=len(s.signal)) for s in stretches])
        # A context that runs over a stretch's end is not the read's.
        places = (np.arange(len(stretch.bases)) for stretch in stretches)
        self.inner = np.concatenate([np.minimum(at, at[::-1]) >= MARGIN for at in places])
        self.inner &= self.dwells > 0
        totals = [
            np.diff(np.r_[0, s.signal.cumsum(dtype=float)][np.r_[s.starts, len(s.signal)]])
            for s in stretches
        ]
        self.means = np.concatenate(totals) / np.maximum(self.dwells, 1)


def _realigned(stretches: list[Stretch], level: list[Term]) -> tuple[list[Stretch], float, float]:
    """With boundaries placed to the sample, and each stretch's own scaling error taken out.

    Also gives the gain and offset that bring `level` to the signal's scale.
    """
    expected = [sum_terms(level, stretch.bases) for stretch in stretches]
    gains = [
        stretch.signal.std() / max(levels.std(), 0.1)
        for stretch, levels in zip(stretches, expected, strict=True)
    ]
    results, offsets = [], []
    for stretch, levels, gain in zip(stretches, expected, gains, strict=True):
        offsets.append(stretch.signal.mean() - gain * levels.mean())
        signal = (stretch.signal - offsets[-1]) / max(gain, 0.1)
        positions = (
            align_to_levels(
                signal.astype(np.float32), levels.repeat(MIN_DWELL), 192, 3 * MIN_DWELL, TOLL
            )
            // MIN_DWELL
        )
        slope, intercept = (
            np.polyfit(levels[positions], signal, 1) if np.ptp(levels[positions]) else (1, 0)
        )
        results.append(
            (
                (signal - intercept) / max(slope, 0.5),
                np.searchsorted(positions, np.arange(len(levels))),
            )
        )
        gains[len(offsets) - 1], offsets[-1] = gain * slope, offsets[-1] + gain * intercept
    gain, offset = float(np.median(gains)), float(np.median(offsets))
    return (
        [
            Stretch((signal * gain + offset).astype(np.float32), stretch.bases, starts)
            for stretch, (signal, starts) in zip(stretches, results, strict=True)
        ],
        gain,
        offset,
    )


def _fit_levels(events: _Events, table: PoreTable | None) -> list[Term]:
    prior = [Term(table.first, table.levels)] if table else []
    target = events.means - (sum_terms(prior, events.bases) if prior else 0)
    weights = events.inner * np.minimum(events.dwells, 6) / 6
    return prior + _fit_terms(events.bases, target, weights, LEVEL_TABLES)


def _first_levels(stretches: list[Stretch]) -> list[Term]:
    """Labels timed by a model are too blurred for long k-mers, so begin with the one base that
    explains most, and widen from there as the timing sharpens."""
    events = _Events(stretches := stretches[:: len(stretches) // 200 + 1])
    singles = (
        _fit_terms(events.bases, events.means, events.inner * 1.0, [(at, 1)]) for at in range(-4, 3)
    )
    level = max(singles, key=lambda terms: terms[0].values.std())
    centre = level[0].first
    for size in (1, 1, 3, 3, 3, 5, 5):
        events = _Events(_realigned(stretches, level)[0])
        level = _fit_terms(
            events.bases, events.means, events.inner * 1.0, [(centre - size // 2, size)]
        )
    # The tables that follow expect the strongest base where a pore table puts it.
    return [Term(level[0].first - centre - LEAD, level[0].values)]


def markov_chains(runs: list[list[Stretch]]) -> NDArray[np.float32]:
    """[runs, contexts, 4]. A locus counts once however deep it is, and a run with little distinct
    sequence leans on the others, or a caller would learn to expect an amplicon."""
    words = 4 ** (SEQUENCE_ORDER + 1)
    sequences = (np.concatenate([stretch.bases for stretch in run]) for run in runs)
    distinct = (np.unique(kmer_indices(bases, LOCUS_KMER, 0)) for bases in sequences)
    counts = np.stack([np.bincount(kmers % words, minlength=words) for kmers in distinct])
    counts = counts.reshape(len(runs), -1, 4)
    pooled = counts.sum(0) + 5
    counts = counts + POOLED_COUNTS * pooled / pooled.sum(1, keepdims=True)
    return (counts / counts.sum(2, keepdims=True)).astype(np.float32)


def _training_stretches(dataset: Dataset) -> list[Stretch]:
    order = np.random.default_rng(0).permutation(np.flatnonzero(~dataset.held_out(HELD_OUT)))
    enough = np.searchsorted(dataset.stretches["samples"][order].cumsum(), SAMPLES_A_DATASET) + 1
    return [dataset[index] for index in order[:enough]]


def _style(run: int, rate: float, raw: Stretch, aligned: Stretch) -> tuple[float, ...]:
    noise = np.median(np.abs(np.diff(aligned.signal))) + 0.01
    gain = raw.signal.std() / max(aligned.signal.std(), 1e-3)
    offset = raw.signal.mean() - gain * aligned.signal.mean()
    return run, np.log(noise), np.log(len(raw.signal) / len(raw.bases)), gain, offset, rate


def fit_signal_model(
    datasets: Sequence[Dataset],
    table: PoreTable | None,
    steps: int,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> SignalModel:
    """With a pore table, only departures from it are fitted, which needs far less data."""
    suitability = reduce(Suitability.joined, (dataset.suitability for dataset in datasets))
    scaling = main_scaling((dataset.scaling, len(dataset.signal)) for dataset in datasets)
    runs = [(chosen, data) for data in datasets if (chosen := _training_stretches(data))]
    raw = stretches = [stretch for chosen, _ in runs for stretch in chosen]
    if sum(max(len(stretch.bases) - 2 * MARGIN, 0) for stretch in stretches) < MIN_BASES:
        raise InputError(f"a signal model needs at least {MIN_BASES} labelled bases")
    level = [Term(table.first, table.levels)] if table else _first_levels(stretches)
    for _ in range(ROUNDS):
        stretches, gain, offset = _realigned(stretches, level)
        table = table and replace(
            table, levels=table.levels * np.float32(gain) + np.float32(offset)
        )
        level = _fit_levels(_Events(stretches), table)
    origins = [
        (run, data.suitability.sample_rates[0])
        for run, (chosen, data) in enumerate(runs)
        for _ in chosen
    ]
    rows = zip(origins, raw, stretches, strict=True)
    styles = np.array([_style(*origin, before, after) for origin, before, after in rows], STYLE)
    weights = fit_texture(stretches, level, styles, steps, on_progress)
    next_base = markov_chains([chosen for chosen, _ in runs])
    return SignalModel(suitability, scaling, level, LearnedTexture(weights, styles), next_base)
