"""Fits a model's rule for the lengths of homopolymers, to windows around long ones."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ...analysis.homopolymers import CalledRuns, runs_of
from ...analysis.sequence import decode
from ...engine.decode.search import Posterior, beam_search, shortest_sized_run
from ...engine.models.description import Model
from ...engine.models.homopolymers import RunLengths
from ...ext.search import measure_runs
from ..data.corpus import Corpus
from ..data.dataset import Dataset
from .recipe import Recipe
from .validation import aligned

FIRST_SHORT_SHARE, SHORT_SHARE = 0.29, 0.37
"""Of the runs of 5, and of each greater length, so many are called short. A vote among reads needs
under a half, and each run that is saved from being short makes more of the commoner ones long."""
SHORT_HISTORY_SHARE = 0.43
"""In place of the second, for a CRF of under 4 bases. Its extensions are noisier, and the more a
rule stretches them, the more it stretches their noise."""
LENGTHS = range(5, 10)
WINDOW_FRAMES, WINDOWS_A_LENGTH = 192, 400
FEWEST_RUNS = 50
MOST_STRETCHES = 10_000
"""Of a dataset, so many are searched for runs."""
PRIOR_RUNS = 20
"""A base's step is drawn towards that of all bases, as strongly as by this many runs."""
OFFSETS, STEPS = np.linspace(-1, 1.5, 101), np.linspace(0.3, 1.5, 121)

Floats = NDArray[np.float32]
Windows = tuple[Floats, list[str]]
"""Signal and its sequence. A `|` marks the start of the run that each window is around."""


def _places(dataset: Dataset, fraction: float, samples: int) -> NDArray[np.int64]:
    """For each long run with room for a window: whether it is trained on, its length, its first
    base, and the window's first sample."""
    found, trained = [np.empty((0, 4), np.int64)], ~dataset.held_out(fraction)
    for stretch in np.argsort(trained, stable=True)[:MOST_STRETCHES]:
        first, end = dataset.base_bounds[stretch : stretch + 2]
        starts, lengths = runs_of(dataset.bases[first:end])
        long = (lengths >= LENGTHS.start) & (lengths < LENGTHS.stop)
        starts, lengths = starts[long] + first, lengths[long]
        sample = dataset.starts[starts + lengths // 2] - samples // 2
        low, high = dataset.sample_bounds[stretch : stretch + 2]
        places = np.c_[np.full(len(starts), trained[stretch]), lengths, starts, sample]
        found.append(places[(low <= sample) & (sample + samples <= high)])
    return np.concatenate(found)


def windows_around_runs(corpus: Corpus, recipe: Recipe) -> Windows:
    """Held-out runs come first, but the longest are too rare there. A network needs a little less
    correction on reads that it has learned, so those err towards its own lengths."""
    config, samples = recipe.network, recipe.window
    datasets = corpus.real_datasets if config.head == "crf" else []
    if config.span:
        samples = min(samples, -(-WINDOW_FRAMES // config.span) * config.length_step)
    parts = [_places(data, recipe.validation_fraction, samples) for data in datasets]
    numbered = (np.c_[part, np.full(len(part), number)] for number, part in enumerate(parts))
    places = np.random.default_rng(0).permutation(np.vstack([np.empty((0, 5), int), *numbered]))
    places = places[places[:, 0].argsort(stable=True)]
    signals, labels = [np.empty((0, samples), np.float32)], []
    for length in LENGTHS:
        for *_, base, sample, number in places[places[:, 1] == length][:WINDOWS_A_LENGTH]:
            data = datasets[number]
            first, end = np.searchsorted(data.starts, (sample, sample + samples))
            signals.append(data.signal[None, sample : sample + samples] / np.float32(data.unit))
            labels.append(f"{decode(data.bases[first:base])}|{decode(data.bases[base:end])}")
    return np.concatenate(signals), labels


def _observe(posterior: Posterior, label: str, paths: int) -> tuple[int, int, float] | None:
    """The marked run's base, its length beyond the shortest, and its extension."""
    frames = np.array([posterior.shape[1]], np.int32)
    bases = beam_search(posterior, frames, paths=paths)[0]
    called, truth = np.flatnonzero(bases[0]), label.replace("|", "")
    if not len(called):
        return None
    columns = aligned(decode(bases[0, called] - 1), truth)
    runs, shortest = CalledRuns.of(columns), shortest_sized_run(posterior.shape[2])
    run = np.searchsorted(runs.starts, label.index("|"))
    if run >= len(runs.starts) - 1 or runs.lengths[run] <= shortest:
        return None
    # A run that was called too short to be sized is short under any rule.
    extension = -np.inf
    if runs.called_lengths[run] >= shortest:
        extension = measure_runs(posterior, bases[0])[called[runs.called_starts[run]]]
    return int(columns.reference[runs.starts[run]]), runs.lengths[run] - shortest, float(extension)


def rule_for(
    bases: NDArray[np.int64], beyond: NDArray[np.int64], extensions: Floats, short_share: float
) -> RunLengths:
    """A quantile regression of the runs' extensions on their lengths, with a slope by base."""
    # Longer runs are rarer, and would otherwise pull hardest on the slope.
    weights = 1 / beyond
    membership = (bases[:, None] == np.arange(4)) + PRIOR_RUNS / len(bases)
    shares, losses = np.where(beyond == 1, FIRST_SHORT_SHARE, short_share), []
    for offset in OFFSETS:
        excess = np.maximum(extensions, -1) - (offset + STEPS[:, None] * beyond)
        losses.append(excess * (shares - (excess < 0)) * weights @ membership)
    best = int(np.min(losses, 1).sum(1).argmin())
    steps = STEPS[losses[best].argmin(0)]
    return RunLengths(round(float(OFFSETS[best]), 3), tuple(steps.round(2).tolist()))


def fit_run_lengths(
    posterior_of: Callable[[Floats], Posterior], windows: Windows, model: Model
) -> RunLengths | None:
    """None, if there are too few runs, or the network misses too many for any rule to help."""
    observed = (
        _observe(posterior_of(signal[None]), label, model.consensus)
        for signal, label in zip(*windows, strict=True)
    )
    if len(runs := [run for run in observed if run]) < FEWEST_RUNS:
        return None
    bases, beyond, extensions = map(np.array, zip(*runs, strict=True))
    if np.isinf(extensions).mean() > 0.8 * FIRST_SHORT_SHARE:
        return None
    share = SHORT_SHARE if model.network["history"] >= 4 else SHORT_HISTORY_SHARE
    return rule_for(bases, beyond, extensions, share)
