import edlib
import numpy as np
import pytest
from catcaller.ext.decimals import fixed, rounded, significant
from catcaller.ext.edits import Patterns
from catcaller.ext.openings import find_openings
from catcaller.ext.resquiggle import align_to_levels
from catcaller.ext.stitch import base_frame, stitch
from helpers import mutate, random_dna


def test_pattern_distances_are_edlibs(random):
    for _ in range(30):
        patterns = [
            random_dna(random, random.integers(1, 65)) for _ in range(random.integers(1, 20))
        ]
        text = (
            random_dna(random, 40)
            + mutate(random, patterns[0] + "ACGT", 3)
            + random_dna(random, 40)
        )
        for pattern, distance, end in zip(patterns, *Patterns(patterns).search(text), strict=True):
            expected = edlib.align(pattern, text, mode="HW")
            assert (distance, end) == (expected["editDistance"], expected["locations"][0][1] + 1)


@pytest.mark.parametrize(
    ("head", "stem", "tail"),
    [(10, 24, 8), (7, 24, 10), (0, 32, 0), (3, 9, 40), (32, 32, 0), (5, 33, 5), (4, 20, 4)],
)
def test_the_nearest_of_many_flanked_patterns_is_edlibs(random, head, stem, tail):
    left, right = random_dna(random, head), random_dna(random, tail)
    patterns = [left + random_dna(random, stem) + right for _ in range(random.integers(40, 99))]
    searcher = Patterns(patterns)
    for _ in range(40):
        text = random_dna(random, 20) + mutate(random, patterns[-1], 6) + random_dna(random, 20)
        text = text[random.integers(40) : random.integers(41, 120)]
        found = [edlib.align(pattern, text, mode="HW") for pattern in patterns]
        distances = [each["editDistance"] for each in found]
        best, (least, rival) = int(np.argmin(distances)), sorted(distances)[:2]
        end = found[best]["locations"][0][1] + 1
        assert searcher.nearest(text) == (best, least, end, rival - least)


def test_ambiguity_codes_match_their_bases():
    assert Patterns(["AMGN", "ARGN"]).search("ttacgtt")[0] == [0, 1]


def test_openings_are_the_groups_of_high_samples(random):
    signal = random.integers(-500, 500, 60_000).astype(np.int16)
    signal[random.integers(len(signal), size=300)] = random.integers(495, 700, 300)
    bounds, expected = np.array([(0, 0), (0, 90), (100, 31_007), (31_007, 60_000)]), []
    for row, (start, stop) in enumerate(bounds):
        (high,) = (signal[start:stop] > 500).nonzero()
        for group in np.split(high, np.flatnonzero(np.diff(high) > 200) + 1):
            if len(group) > 1:
                clear = np.count_nonzero(signal[start + group] > 600.5)
                expected.append([row, group[0], group[-1] + 1, len(group), clear])
    assert len(expected) > 30
    assert find_openings(signal, bounds, np.tile((500.5, 600.5), (4, 1))).tolist() == expected


def test_a_base_is_found_from_either_end_of_the_moves(random):
    moves = random.integers(0, 2, 200, np.uint8)[::2]
    (frames,) = moves.nonzero()
    assert [base_frame(moves, n, len(frames)) for n in range(len(frames))] == frames.tolist()
    with pytest.raises(IndexError):
        base_frame(moves, 100, 300)


def test_decimals_are_pythons(random):
    values = random.normal(size=4000) * 10.0 ** random.integers(-12, 16, 4000)
    ties = random.integers(10**7, size=4000) / random.choice([64, 2e3, 2e5, 4e3], 4000)
    for value in [0.0, -0.0, 1e3, 999.9999996, np.inf, *values.tolist(), *ties.tolist()]:
        assert significant(value, 7) == float(f"{value:.7g}")
        for places in (3, 5):
            assert fixed(value, places) == f"{value:.{places}f}"
            assert rounded(value, places) == round(value, places)


def test_resquiggle_recovers_the_boundaries(random):
    levels = random.normal(0, 1, 3000).astype(np.float32)
    truth = np.repeat(np.arange(3000), random.integers(3, 16, 3000))
    signal = (levels[truth] + random.normal(0, 0.12, len(truth))).astype(np.float32)
    assert np.mean(align_to_levels(signal, levels, 256, 10, 0.5) == truth) > 0.93


@pytest.mark.parametrize("seed", range(40))
def test_stitching_neither_drops_nor_doubles_a_base_whose_timing_differs(seed):
    random = np.random.default_rng(seed)
    size, overlap, frames = 96, 32, int(random.integers(200, 900))
    starts = np.arange(1, frames - 2, 2)
    # No base repeats, or the join itself would be ambiguous.
    truth = np.cumsum(random.integers(1, 4, len(starts))) % 4 + 1
    windows = -(-(frames - overlap) // (size - overlap))
    bases = np.zeros((windows, size), np.uint8)
    for number, row in enumerate(bases):
        own = starts + random.integers(0, 2, len(starts)) - number * (size - overlap)
        inside = (own >= 0) & (own < size)
        row[own[inside]] = truth[inside]
    ((sequence, qualities, moves),) = stitch(bases, bases * 10, [windows], [frames], overlap)
    assert sequence == "".join("-ACGT"[base] for base in truth)
    assert list(qualities) == list(truth * 10)
    assert (len(moves), moves.sum()) == (frames, len(truth))
