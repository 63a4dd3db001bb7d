"""Trimming and scaling: a stall, blockage or open pore costs only itself."""

from itertools import islice, product

import numpy as np
import pytest
from catcaller.engine import open_reads
from catcaller.engine.models.signal_rules import SCALINGS
from catcaller.engine.signal.scaling import measure_signal
from catcaller.ext.scaling import moving_part, shift_and_scale
from helpers import DATA, identity, needs_data, random_dna


def noise(random, samples):
    return random.normal(0, 10 ** random.uniform(-2, 0.3), samples)


def drift(random, samples):
    memory = random.uniform(0.5, 0.98) ** np.arange(200)
    smooth = np.convolve(random.normal(size=samples + 199), memory, "valid")
    return smooth / np.linalg.norm(memory) * random.uniform(0.05, 1)


def flicker(random, samples):
    dwells = random.geometric(1 / random.uniform(3, 100), 4000)
    levels = np.repeat(np.arange(4000) % 2 * random.uniform(0.5, 8), dwells)
    return np.resize(levels, samples) + random.normal(0, 0.15, samples)


def saturation(random, samples):
    return np.zeros(samples)


FAULTS = noise, drift, flicker, saturation


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=needs_data)])
def strands(request, example_reads):
    """Signal that is DNA from end to end."""
    if request.param == "simulated":
        return [read.signal[1000:-200] for read in example_reads if len(read.signal) > 6000]
    files = (DATA / "r9" / "train" / f"{name}.pod5" for name in ("klebsiella", "lambda_long"))
    reads = (read for file in files for read in islice(open_reads(file), 8))
    return [read.signal[5000:25_000] for read in reads if len(read.signal) > 25_000]


def with_faults(random, dna, fault):
    """Of any length, level and position. Also gives which samples are DNA."""
    clean, signal, is_dna = measure_signal(dna, "quantile"), dna, np.ones(len(dna), bool)
    places = random.choice([0, random.integers(400, len(dna) - 400), len(dna)], 2, replace=False)
    for place in sorted(places[: random.integers(1, 3)], reverse=True):
        samples, level = int(10 ** random.uniform(1, 5.5)), random.uniform(-7, 11)
        scaled = fault(random, samples) + level * random.choice([0.1, 1, 1])
        signal = np.insert(signal, place, clean.shift + clean.scale * scaled)
        is_dna = np.insert(is_dna, place, np.zeros(samples, bool))
    return signal, is_dna


@pytest.mark.parametrize("method", SCALINGS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_costs_only_itself_in_trimming_and_scaling(strands, random, fault, method):
    leeway = 0.15 if method == "quantile" else 0.25  # A median moves more with the blocks chosen.
    for _ in range(60):
        dna = strands[random.integers(len(strands))][: random.integers(4000, 20_000)]
        signal, is_dna = with_faults(random, dna, fault)
        clean, found = measure_signal(dna, method), measure_signal(signal, method)
        # A pause of the strand beside a fault cannot be told from it.
        assert is_dna[found.start : found.end].sum() >= clean.end - clean.start - 200
        assert found.shift == pytest.approx(clean.shift, abs=leeway * clean.scale)
        assert found.scale == pytest.approx(clean.scale, rel=leeway)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_moving_part_is_the_dna_and_little_else(strands, random, fault):
    for _ in range(20):
        dna = strands[random.integers(len(strands))][:5000]
        signal, _ = with_faults(random, dna, fault)
        assert 3500 < len(moving_part(signal, measure_signal(signal, "quantile"))) < 6500


@pytest.mark.parametrize("level", [-4, 0, 9])
def test_the_dna_beside_a_long_fault_is_called_as_it_is_alone(caller, strands, random, level):
    dna = strands[0][:4000]
    clean = measure_signal(dna, "quantile")
    fault = random.normal(clean.shift + level * clean.scale, 10, 30_000).astype(np.int16)
    alone, *beside = caller.call([dna, np.r_[dna, fault], np.r_[fault, dna]])
    assert min(identity(call.sequence, alone.sequence) for call in beside) > 0.9


@needs_data
def test_a_real_read_that_ends_in_a_long_blockage_keeps_its_dna():
    (read,) = open_reads(DATA / "r9/train/yeast.pod5", "1ab3be29-6a5b-4c02-a034-8ed450c7bf85")
    found = measure_signal(read.signal, "quantile")
    assert found.start < 500
    assert 19_000 < found.end < 20_000 < 40_000 < len(read.signal)


@pytest.mark.parametrize("spread", [1, 3, 200, 32768])
def test_median_mad_and_tails_are_numpys(spread, random):
    for length in (1, 2, 3, 10, 11, 5000):
        signal = random.integers(-spread, spread, length).astype(np.int16)
        median = np.median(signal.astype(float))
        mad = np.median(np.abs(signal - median))
        assert shift_and_scale(signal, False) == pytest.approx((median, 1.4826 * mad))
        low, high = np.sort(signal)[length * np.array([[6, 14], [86, 94]]) // 100].mean(1)
        expected = low + 0.53 * (high - low), 0.427 * (high - low)
        assert shift_and_scale(signal, True) == pytest.approx(expected)


def test_no_sample_outside_the_signal_is_looked_at(long_signal, random):
    for length in [*range(700), *random.integers(700, 9000, 100)]:
        inside = long_signal[2000 : 2000 + length]
        found = {
            measure_signal(np.pad(inside, 50, constant_values=beyond)[50 : 50 + length], "quantile")
            for beyond in (-30_000, inside[-1] if length else 0)
        }
        assert len(found) == 1


@pytest.mark.parametrize("method", SCALINGS)
def test_open_pore_and_stall_are_trimmed_but_no_dna(signal_of, random, method):
    dna = signal_of(random_dna(random, 300))
    open_pore, stall = random.normal(1250, 10, 300), random.normal(500, 10, 4000)
    found = measure_signal(
        np.concatenate([open_pore, stall, dna, open_pore[:50]]).astype(np.int16), method
    )
    assert 4250 < found.start < 4400
    assert found.end == 4300 + len(dna)
    assert found.scale == pytest.approx(measure_signal(dna, method).scale, rel=0.05)


def test_quantile_scaling_holds_still_between_two_crowds_of_levels(random):
    shifts = {method: [] for method in SCALINGS}
    for high_share, method in product((0.42, 0.58), SCALINGS):
        signal = random.normal(500 + 150 * (random.random(20_000) < high_share), 25)
        shifts[method].append(measure_signal(signal.astype(np.int16), method).shift)
    assert np.ptp(shifts["quantile"]) < 12 < 60 < np.ptp(shifts["med_mad"])


@pytest.mark.parametrize(("level", "noise"), [(560, 10), (130, 10), (150, 60), (1250, 10)])
@pytest.mark.parametrize("share", [0.1, 0.4])
def test_stalls_and_blockages_leave_the_scaling_alone(signal_of, random, level, noise, share):
    dna = signal_of(random_dna(random, 2000))
    fault = random.normal(level, noise, int(share * len(dna)))
    clean, found = (
        measure_signal(signal, "quantile") for signal in (dna, np.insert(dna, 9000, fault))
    )
    assert (found.shift, found.scale) == pytest.approx((clean.shift, clean.scale), abs=2)


@pytest.mark.parametrize("method", SCALINGS)
def test_an_offset_between_odd_and_even_samples_does_not_move_the_shift(long_signal, method):
    """Real channels have one, of up to 8 units."""
    ripple = np.resize(np.int16([4, -4]), len(long_signal))
    up, down = (measure_signal(long_signal + each, method) for each in (ripple, -ripple))
    assert abs(up.shift - down.shift) <= 1
