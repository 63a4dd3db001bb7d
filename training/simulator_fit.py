"""Fits a signal model to labelled reads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ..engine.chemistry import Suitability
from ..engine.errors import InputError
from ..engine.signal import MAD_TO_DEVIATION
from ..ext.resquiggle import align_to_levels
from .dataset import Dataset, Stretch
from .pores import LEAD, PoreTable
from .sequence import kmer_indices
from .signal_model import MARGIN, SEQUENCE_ORDER, SignalModel, Spread, Term, quantiles, sum_terms

SAMPLES_A_DATASET = 6_000_000
HELD_OUT = 0.03
ROUNDS = 3
# Each table's first base and size. The motor, a dozen bases upstream, sets much of the dwell.
LEVEL_TABLES = [(-3, 5), (-4, 5), (-2, 5), (-5, 4), (0, 4), (-8, 4), (2, 4), (-4, 7)]
NOISE_TABLES = [(-2, 3), (-3, 5)]
DWELL_TABLES = [(-2, 3), (8, 3), (11, 3), (14, 3)]
SHRINKAGE = 15
"""Each k-mer counts as also seen this often with no effect."""
MIN_DWELL = 3
"""Without a least dwell, the alignment explains noise by racing through bases."""
TOLL = 0.08
SHARP_STEP = 0.4
RESPONSE_TAPS = 5
SAMPLING_BLUR = (0, 1 / 8, -1 / 4, 1 / 8, 0)
"""What steps that fall anywhere within a sample add to the mean response. The simulator has it."""
MIN_BASES = 5000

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
        self.signal = np.concatenate([stretch.signal for stretch in stretches])
        self.bases = np.concatenate([stretch.bases for stretch in stretches])
        self.dwells = np.concatenate([np.diff(s.starts, append=len(s.signal)) for s in stretches])
        self.stretch = np.repeat(np.arange(len(stretches)), [len(s.bases) for s in stretches])
        self.base_of = np.repeat(np.arange(len(self.bases)), self.dwells)
        # A context that runs over a stretch's end is not the read's.
        self.inner = np.concatenate(
            [
                np.minimum(np.arange(n), np.arange(n)[::-1]) >= MARGIN
                for n in np.bincount(self.stretch)
            ]
        )
        self.inner &= self.dwells > 0
        self.means = self.mean_of(self.signal)

    def mean_of(self, samples: NDArray[np.floating]) -> Values:
        return np.bincount(self.base_of, samples, len(self.bases)) / np.maximum(self.dwells, 1)

    def by_stretch(self, values: Values, weights: Values) -> Values:
        totals = np.bincount(self.stretch, weights * values)
        return (totals / np.maximum(np.bincount(self.stretch, weights), 1))[self.stretch]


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


def _own_spread(values: Values, error_variances: Values) -> float:
    """From the differences of neighbours, which leaves out slow drift, and robust to bad labels."""
    variance = (MAD_TO_DEVIATION * np.median(np.abs(np.diff(values)))) ** 2 / 2
    return float(np.sqrt(max(variance - np.median(error_variances), 0)))


def _flicker(events: _Events, levels: Values) -> float:
    """How often a sample lies at a neighbour's level, where that is too far off for noise."""
    sample = np.arange(len(events.signal))
    ends = events.dwells.cumsum()
    interior = (sample > (ends - events.dwells)[events.base_of]) & (
        sample < ends[events.base_of] - 1
    )
    shares = []
    # The alignment may end a base at its first step on, and so see a slip back as one forward.
    for neighbour in (np.roll(levels, 1), np.roll(levels, -1)):
        distinct = interior & (events.inner & (np.abs(neighbour - levels) > 1))[events.base_of]
        base, values = events.base_of[distinct], events.signal[distinct]
        shares.append(
            np.mean(np.abs(values - neighbour[base]) < np.abs(values - levels[base]) / 2)
            if len(base)
            else 0
        )
    return float(min(sum(shares), 0.1))


def _markov_chain(stretches: list[Stretch]) -> NDArray[np.float32]:
    kmers = kmer_indices(
        np.concatenate([stretch.bases for stretch in stretches]), SEQUENCE_ORDER + 1, 0
    )
    counts = np.bincount(kmers, minlength=4 ** (SEQUENCE_ORDER + 1)).reshape(-1, 4) + 5
    return (counts / counts.sum(1, keepdims=True)).astype(np.float32)


def _training_stretches(dataset: Dataset) -> list[Stretch]:
    order = np.random.default_rng(0).permutation(np.flatnonzero(~dataset.held_out(HELD_OUT)))
    enough = np.searchsorted(dataset.stretches["samples"][order].cumsum(), SAMPLES_A_DATASET) + 1
    return [dataset[index] for index in order[:enough]]


def fit_signal_model(datasets: Sequence[Dataset], table: PoreTable | None = None) -> SignalModel:
    """With a pore table, only departures from it are fitted, which needs far less data."""
    suitability = reduce(Suitability.joined, (dataset.suitability for dataset in datasets))
    by_dataset = [chosen for dataset in datasets if (chosen := _training_stretches(dataset))]
    stretches = [stretch for chosen in by_dataset for stretch in chosen]
    if sum(max(len(stretch.bases) - 2 * MARGIN, 0) for stretch in stretches) < MIN_BASES:
        raise InputError(f"a signal model needs at least {MIN_BASES} labelled bases")
    level = [Term(table.first, table.levels)] if table else _first_levels(stretches)
    for _ in range(ROUNDS):
        stretches, gain, offset = _realigned(stretches, level)
        table = table and replace(
            table, levels=table.levels * np.float32(gain) + np.float32(offset)
        )
        level = _fit_levels(_Events(stretches), table)
    events = _Events(stretches)

    # Between like levels the boundary is a guess, which would pass for spread in dwell and noise.
    levels = sum_terms(level, events.bases)
    big_step = np.abs(np.diff(levels, prepend=levels[0], append=levels[-1])) > SHARP_STEP
    sharp = events.inner & big_step[:-1] & big_step[1:]
    long = events.inner & (events.dwells >= 8)
    offsets = events.means - levels
    steps = events.means[events.base_of]
    reach = RESPONSE_TAPS // 2
    neighbours = np.lib.stride_tricks.sliding_window_view(
        np.pad(steps, reach, "edge"), RESPONSE_TAPS
    )
    response = np.linalg.lstsq(neighbours[::7], events.signal[::7])[0]
    response /= response.sum()
    # Noise is measured away from the steps, whose exact timing would otherwise count as noise.
    settled = (np.ptp(neighbours, axis=1) == 0) & long[events.base_of]
    count = np.maximum(np.bincount(events.base_of, settled, len(long)), 2)
    centres = np.bincount(events.base_of, events.signal * settled, len(long)) / count
    noise = (events.signal - centres[events.base_of]) * settled

    weights = long.astype(float)
    log_noise = 0.5 * np.log(
        np.bincount(events.base_of, noise**2, len(long)) / (count - 1) + 1e-4
    ) + 0.5 / (count - 1)
    noise_terms = _fit_terms(events.bases, log_noise, weights, NOISE_TABLES)
    noise_left = log_noise - sum_terms(noise_terms, events.bases)
    read_noise = events.by_stretch(noise_left, weights)
    correlation = float(np.corrcoef(noise[1:], noise[:-1])[0, 1])
    # A base's own spreads are what is left after the sampling error of so few, correlated samples.
    mean_error = (
        np.exp(2 * log_noise) / events.dwells.clip(1) * (1 + correlation) / (1 - correlation)
    )
    log_noise_error = 0.6 / (count - 1) * (1 + correlation**2) / (1 - correlation**2)

    weights = sharp.astype(float)
    log_dwell = np.log(np.maximum(events.dwells, 1))
    dwell_terms = _fit_terms(events.bases, log_dwell, weights, DWELL_TABLES)
    dwell_left = log_dwell - sum_terms(dwell_terms, events.bases)
    read_speed = events.by_stretch(dwell_left, weights)

    spread = Spread(
        level=_own_spread(offsets[long & sharp], mean_error[long & sharp]),
        noise=_own_spread(noise_left[long & sharp], log_noise_error[long & sharp]),
        noise_correlation=correlation,
        read_noise=float(read_noise[long].std()),
        read_speed=float(read_speed[events.inner].std()),
        flicker=_flicker(events, levels),
        response=(response - SAMPLING_BLUR).tolist(),
    )
    dwell_quantiles = quantiles(np.exp(dwell_left - read_speed)[sharp])
    simulated_dwell = np.exp(log_dwell - dwell_left + read_speed).mean() * dwell_quantiles.mean()
    dwell_quantiles *= events.dwells.mean() / simulated_dwell
    next_base = np.stack([_markov_chain(chosen) for chosen in by_dataset])
    return SignalModel(
        suitability, level, noise_terms, dwell_terms, dwell_quantiles, spread, next_base
    )
