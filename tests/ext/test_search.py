"""Both searches, and the CRF passes, against enumeration of every path."""

from collections import Counter
from functools import partial
from itertools import groupby, product

import edlib
import numpy as np
import pytest
from catcaller.engine.decode.search import beam_search, posterior_of
from catcaller.engine.decode.sparse import best_moves
from catcaller.ext.crf import move_posterior
from catcaller.ext.search import search_crf, search_ctc


def search(function, values, width, cut=0.0, **options):
    bases, errors = np.zeros((1, len(values)), np.uint8), np.zeros((1, len(values)), np.float32)
    function(values[None], np.array([len(values)], np.int32), width, cut, bases, errors, **options)
    return bases[0], errors[0]


def spelled(bases):
    return tuple(bases[bases > 0].tolist())


def crf_paths(scores, states):
    for start, moves in product(range(states), product(range(5), repeat=len(scores))):
        state, columns = start, []
        for move in moves:
            columns.append(move * states + state)
            state = (move - 1) * states // 4 + state // 4 if move else state
        yield start, moves, columns, np.exp(scores[range(len(scores)), columns].sum(dtype=float))


@pytest.mark.parametrize("seed", range(30))
def test_ctc_finds_the_likeliest_sequence(seed):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(np.full(5, 0.7), random.integers(1, 6)).astype(np.float32)
    totals = Counter()
    for path in product(range(5), repeat=len(probabilities)):
        sequence = tuple(label for label, _ in groupby(path) if label)
        totals[sequence] += probabilities[range(len(path)), path].prod(dtype=float)
    assert spelled(search(search_ctc, probabilities, 1024)[0]) == totals.most_common(1)[0][0]


@pytest.mark.parametrize("seed", range(20))
def test_crf_passes_and_search_agree_with_enumeration(seed):
    random = np.random.default_rng(seed)
    scores = (5 * np.tanh(random.normal(0, 0.5, (random.integers(1, 5), 80)))).astype(np.float32)
    totals, expected = Counter(), np.zeros(scores.shape)
    for start, moves, columns, weight in crf_paths(scores, 16):
        totals[start, tuple(filter(None, moves))] += weight
        expected[range(len(scores)), columns] += weight
    posterior = np.empty_like(scores)
    assert move_posterior(scores, posterior) == pytest.approx(np.log(totals.total()), abs=1e-4)
    np.testing.assert_allclose(posterior, expected / totals.total(), atol=1e-5)
    assert spelled(search(search_crf, posterior, 1024)[0]) == totals.most_common(1)[0][0][1]
    occupancy, steady = posterior.reshape(-1, 5, 16).sum(1), Counter()
    for start, moves, columns, weight in crf_paths(scores, 16):
        agreement = occupancy[range(len(scores)), np.remainder(columns, 16)].prod(dtype=float)
        steady[start, tuple(filter(None, moves))] += weight * agreement**0.5
    found = search(search_crf, posterior, 1024, steady=True)[0]
    assert spelled(found) == steady.most_common(1)[0][0][1]


def plain_beam_search(posterior, states, width, cut):
    moves = posterior.astype(float).reshape(-1, 5, states)
    offers = {(state, state, ()): weight for state, weight in enumerate(moves[0].sum(0))}
    for row in moves:
        best = Counter(offers).most_common(width)
        offers = Counter()
        for (start, state, bases), weight in best:
            weights = weight / best[0][1] * row[:, state] / row[:, state].sum() ** 0.5
            if weight > cut * best[0][1]:
                offers[start, state, bases] += weights[0]
                for base in np.flatnonzero(weights[1:] > cut):
                    onward = base * states // 4 + state // 4
                    offers[start, onward, (*bases, base + 1)] += weights[1 + base]
    return offers.most_common(1)[0][0][2]


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_narrow_beam_prunes_and_merges_as_the_plain_algorithm_does(width, random):
    for _ in range(20):
        scores = random.normal(0, random.uniform(0.5, 3), (60, 80)).astype(np.float32)
        scores[:, :16] += 1
        move_posterior(scores, posterior := np.empty_like(scores))
        found = search(search_crf, posterior, width, 0.01, steady=True)[0]
        assert spelled(found) == plain_beam_search(posterior, 16, width, 0.01)


@pytest.mark.parametrize("paths", [0, 32])
@pytest.mark.parametrize("width", [1, 3])
def test_a_search_that_the_best_moves_leave_behind_finds_its_way_back(width, paths, random):
    moves = random.integers(1, 5, 200) * (random.random(200) < 0.5)
    posterior, state = np.zeros((200, 5120), np.float32), 0
    for frame, move in enumerate(moves):
        state ^= 0x2AA * (frame == 100)
        posterior[frame, move * 1024 + state] = 1
        state = (move - 1) * 256 + state // 4 if move else state
    bases, _ = search(search_crf, best_moves(posterior), width, 0.01, steady=True, paths=paths)
    np.testing.assert_array_equal(bases[102:], moves[102:])


@pytest.mark.parametrize("form", [np.asarray, best_moves])
def test_a_windows_call_does_not_depend_on_those_searched_with_it(form, random):
    posterior = form(posterior_of(random.normal(0, 3, (7, 50, 320)).astype(np.float32)))
    frames = np.array([50, 1, 17, 50, 2, 49, 30], np.int32)
    together = beam_search(posterior, frames)
    for row in range(7):
        alone = beam_search(posterior[row : row + 1], frames[row : row + 1])
        for part, whole in zip(alone, together, strict=True):
            np.testing.assert_array_equal(part[0], whole[row])


def test_the_consensus_has_fewer_expected_errors_than_the_likeliest_sequence():
    gains = []
    for seed in range(12):
        scores = np.random.default_rng(seed).normal(0, 1.5, (5, 80)).astype(np.float32)
        posterior, totals = np.empty_like(scores), Counter()
        move_posterior(scores, posterior)
        for _, moves, _, weight in crf_paths(scores, 16):
            totals[bytes(filter(None, moves))] += weight
        likeliest, consensus = (
            np.average(
                [edlib.align(call, sequence)["editDistance"] for sequence in totals],
                weights=list(totals.values()),
            )
            for paths in (0, 1024)
            for call in [bytes(spelled(search(search_crf, posterior, 64, paths=paths)[0]))]
        )
        gains.append(likeliest - consensus)
    assert min(gains) > -0.03
    assert np.mean(gains) > 0.05


@pytest.mark.parametrize("paths", [0, 1, 64])
@pytest.mark.parametrize("states", [16, 64, 256, 1024])
def test_a_planted_path_comes_back_with_its_frames_and_high_quality(states, paths, random):
    moves = random.integers(1, 5, 3000) * (random.random(3000) < 0.5)
    scores, state = np.full((3000, 5 * states), -5, np.float32), 0
    for frame, move in enumerate(moves):
        scores[frame, move * states + state] = 5
        state = (move - 1) * states // 4 + state // 4 if move else state
    posterior = np.empty_like(scores)
    move_posterior(scores, posterior)
    for values in (posterior, best_moves(posterior)):
        bases, errors = search(search_crf, values, 3, 0.01, steady=True, paths=paths)
        np.testing.assert_array_equal(bases, moves)
        assert np.median(errors[moves > 0]) < 0.01


@pytest.mark.parametrize("frames", [1, 2, 40, 700])
@pytest.mark.parametrize("stay", [-9, 0, 9])
def test_the_consensus_keeps_to_its_frames_however_crowded_or_empty(frames, stay, random):
    scores = random.normal(0, 1, (frames, 320)).astype(np.float32)
    scores[:, :64] += stay
    posterior = np.empty_like(scores)
    move_posterior(scores, posterior)
    bases, errors = np.full((1, frames + 9), 7, np.uint8), np.full((1, frames + 9), 7, np.float32)
    search_crf(posterior[None], np.array([frames], np.int32), 3, 0.01, bases, errors, paths=32)
    assert bases[0, :frames].max() <= 4
    assert errors[0, :frames].max() <= 1
    assert set(bases[0, frames:]) == set(errors[0, frames:]) == {7}
    assert np.count_nonzero(bases[0, :frames]) == pytest.approx(
        posterior[:, 64:].sum(), abs=1 + 0.2 * frames
    )


def test_ctc_gives_frames_and_errors():
    probabilities = np.full((6, 5), 0.025, np.float32)
    probabilities[range(6), [0, 1, 0, 1, 1, 4]] = 0.9
    bases, errors = search(search_ctc, probabilities, 3)
    assert bases.tolist() == [0, 1, 0, 1, 0, 4]
    assert errors[bases > 0] == pytest.approx(0.1)


@pytest.mark.parametrize("value", [0, np.nan])
@pytest.mark.parametrize(
    ("function", "columns"),
    [(search_ctc, 5), (search_crf, 320), (partial(search_crf, steady=True, paths=32), 320)],
)
def test_scores_without_meaning_give_no_bases(function, columns, value):
    assert not search(function, np.full((50, columns), value, np.float32), 3, 0.01)[0].any()
