from itertools import groupby

import numpy as np
import pytest
from catcaller.analysis.sequence import decode, encode
from catcaller.engine.decode.search import beam_search
from catcaller.engine.decode.sparse import best_moves
from catcaller.engine.models.homopolymers import RunLengths
from catcaller.ext.search import measure_runs

FAVOUR = 1.6
EVEN = RunLengths(-0.5, (1.0,) * 4)


def posterior_of_paths(history, chances):
    """Each path is a frame-by-frame text, in which a dot stays."""
    states = 4**history
    posterior = np.zeros((1, len(next(iter(chances))), 5 * states), np.float32)
    for path, chance in chances.items():
        state = 0b0110_0001_10 % states
        for frame, letter in enumerate(path):
            move = ".ACGT".index(letter)
            posterior[0, frame, move * states + state] += chance
            state = (move - 1) * states // 4 + state // 4 if move else state
    return posterior


def run_of(base, lengths):
    """Paths between the same flanks, with a run whose lengths have these chances."""
    flank = "ACGT".replace(base, "") * 2
    return {f"{flank}{((base + '.') * n).ljust(24, '.')}{flank}": p for n, p in lengths.items()}


def called(posterior, rule):
    frames = np.array([posterior.shape[1]], np.int32)
    bases, errors = beam_search(posterior, frames, run_lengths=rule)
    assert ((errors >= 0) & (errors <= 1)).all()
    return decode(bases[bases > 0] - 1)


def longest_run(text):
    return max(len(list(run)) for _, run in groupby(text))


@pytest.mark.parametrize("form", [np.asarray, best_moves])
@pytest.mark.parametrize("history", [3, 4, 5])
@pytest.mark.parametrize("base", "ACGT")
def test_the_extension_is_the_favoured_mean_of_the_paths(form, history, base, random):
    # Lengths that nest, as here, make a Markov chain, so the posterior holds them exactly.
    lengths = np.arange(5, 10)
    chances = random.dirichlet(np.full(5, 5))
    flank = "ACGT".replace(base, "") * 2
    paths = {
        f"{flank}{base * n}{flank}".ljust(24, "."): chance
        for n, chance in zip(lengths.tolist(), chances, strict=True)
    }
    posterior = form(posterior_of_paths(history, paths))
    bases = np.zeros((1, 24), np.uint8)
    bases[0, :21] = encode(f"{flank}{base * 9}{flank}") + 1
    extensions = measure_runs(posterior, bases[0])
    expected = np.average(lengths - history, weights=chances * FAVOUR**lengths)
    assert extensions[6] == pytest.approx(expected, abs=0.1 if form is best_moves else 0.01)
    assert np.count_nonzero(extensions) == 1


@pytest.mark.parametrize("form", [np.asarray, best_moves])
@pytest.mark.parametrize(
    ("lengths", "rule", "plain", "sized"),
    [
        ({6: 1}, EVEN, 6, 6),
        ({6: 1}, RunLengths(0, (0.6, 9, 9, 9)), 6, 7),
        ({6: 1}, RunLengths(0, (1.5, 0.1, 0.1, 0.1)), 6, 5),
        ({6: 1}, RunLengths(9, (1,) * 4), 6, 4),
        ({6: 1}, RunLengths(-9, (0.1,) * 4), 6, 24),  # One base a frame is the most.
        ({3: 0.6, 4: 0.4}, EVEN, 3, 4),
        ({3: 0.7, 4: 0.3}, EVEN, 3, 3),
    ],
)
def test_a_rule_changes_only_the_runs_length(form, lengths, rule, plain, sized):
    posterior = form(posterior_of_paths(4, run_of("A", lengths)))
    assert called(posterior, None) == f"CGTCGT{'A' * plain}CGTCGT"
    assert called(posterior, rule) == f"CGTCGT{'A' * sized}CGTCGT"


def test_a_lengthened_runs_bases_are_all_in_doubt():
    posterior = posterior_of_paths(4, run_of("A", {5: 1}))
    frames = np.array([posterior.shape[1]], np.int32)
    bases, errors = beam_search(posterior, frames, run_lengths=RunLengths(0, (0.4,) * 4))
    assert errors[bases == 1].min() >= 0.3 > errors[bases > 1].max()


def test_a_very_long_run_keeps_its_length():
    posterior = posterior_of_paths(4, {"CGTCGT" + "A." * 3000 + "CGTCGT": 1})
    assert longest_run(called(posterior, EVEN)) == pytest.approx(3000, abs=1)


@pytest.mark.parametrize(
    "table",
    [
        {"offset": 0, "steps": [1, 1, 1]},
        {"offset": 0, "steps": [1, 1, 0, 1]},
        {"offset": 0, "steps": [1, 1, float("nan"), 1]},
        {"offset": float("nan"), "steps": [1, 1, 1, 1]},
    ],
)
def test_a_rule_that_could_not_be_applied_is_refused(table):
    with pytest.raises(ValueError, match=r"\[homopolymers\]"):
        RunLengths.from_dict(table)
