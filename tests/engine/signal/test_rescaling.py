"""The correction of short reads' scaling: in the shipped models, and fitted for a new pore."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from catcaller.engine import InputError, ModelError, Read, open_reads
from catcaller.engine.backends.onnx_cpu import CpuNetwork
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.description import RESCALER, Model
from catcaller.engine.models.signal_rules import SIGNAL_LIMIT
from catcaller.engine.signal.rescaling import LONGEST_READ, SHORTEST_READ, Scaler, load_rescaler
from catcaller.engine.signal.scaling import Scaling, measure_signal
from catcaller.training.fit import rescaler_fit
from helpers import DATA, in_process, needs_data


def scaling_error(model, reads, samples):
    """The mean square by which pieces, scaled alone, differ from the same pieces in their read."""
    scaler, errors = Scaler(model), []
    for signal in (read.signal for read in reads if len(read.signal) > 2 * LONGEST_READ):
        whole = measure_signal(signal, model.scaling)
        for first in range(whole.start, whole.end - samples, 4000):
            piece = signal[first : first + samples]
            errors.append(
                np.square(scaler.measure(Read("", piece)).apply(piece) - whole.apply(piece)).mean()
            )
    return np.median(errors)


@needs_data
@pytest.mark.parametrize("tier", ["fast", "hac"])
@pytest.mark.parametrize("samples", [900, 2700])
def test_a_short_read_is_scaled_more_as_a_long_one_would_be(tier, samples):
    """On a run that the rescaler was not fitted to."""
    (model,), reads = find_models(tier), list(open_reads(DATA / "r9/train/ecoli_rapid.pod5"))
    plain = replace(model, rescaler=False)
    assert scaling_error(model, reads, samples) < 0.7 * scaling_error(plain, reads, samples)


@pytest.mark.parametrize(
    ("samples", "corrected"),
    [(0, False), (SHORTEST_READ - 1, False), (3000, True), (2 * LONGEST_READ, False)],
)
def test_a_call_tells_the_scaling_that_was_used(caller, model, long_signal, samples, corrected):
    signal = long_signal[1000 : 1000 + samples]
    (call,), used = caller.call(signal), Scaler(model).measure(Read("", signal))
    assert (used != measure_signal(signal, model.scaling)) == corrected
    assert (call.shift, call.scale) == (used.shift, used.scale)


@pytest.mark.parametrize("samples", [16, 23, 24, 137, 400, 3601, 10_000])
def test_the_compiled_rescaler_agrees_with_its_graph(model, long_signal, samples):
    signal = long_signal[1000 : 1000 + samples].copy()
    signal[5] = 30_000
    scaling = Scaling(0, samples, float(np.median(signal)) + 9, 70.0)
    found = load_rescaler(model)(signal, scaling.shift, scaling.scale, SIGNAL_LIMIT)
    expected = CpuNetwork(model.rescaler_graph)(scaling.apply(signal[None]))[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_rescaler_is_part_of_the_model(model, tmp_path):
    copy = shutil.copytree(model.path, tmp_path / "model")
    (copy / RESCALER).write_bytes(b"not a graph")
    assert Model.load(copy).sha256 != model.sha256
    with pytest.raises(ModelError, match="cannot load"):
        Scaler(Model.load(copy))
    (copy / RESCALER).unlink()
    with pytest.raises(ModelError, match=RESCALER):
        Model.load(copy)


def test_export_fits_a_rescaler_to_the_models_own_pore(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(rescaler_fit, "STEPS", 900)
    monkeypatch.setattr(rescaler_fit, "STOCK_READS", 200)
    run, data = tmp_path / "run", ("--rescaler-data", lab / "data")
    in_process("train", lab / "data", "--recipe", lab / "tiny.toml", "--steps", 1, "-o", run)
    in_process("export", run, *data, "-o", tmp_path / "model")
    model, reads = Model.load(tmp_path / "model"), list(open_reads(lab / "reads"))
    plain = replace(model, rescaler=False)
    assert scaling_error(model, reads, 900) < 0.7 * scaling_error(plain, reads, 900)
    with pytest.raises(InputError, match="X1"):
        in_process("export", "fast", *data, "-o", tmp_path / "other")


@pytest.mark.parametrize(("level", "samples"), [(-4, 100), (-4, 3000), (-2, 3000), (9, 300)])
def test_a_blockage_within_a_short_read_leaves_the_correction_alone(
    model, long_signal, random, level, samples
):
    scaler, dna = Scaler(model), long_signal[1000:6000]
    clean = scaler.measure(Read("", dna))
    blockage = random.normal(clean.shift + level * clean.scale, 10, samples)
    found = scaler.measure(Read("", np.insert(dna, 2500, blockage)))
    assert (found.shift, found.scale) == pytest.approx(
        (clean.shift, clean.scale), abs=0.1 * clean.scale
    )
