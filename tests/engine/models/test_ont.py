"""Dorado's and Bonito's folders: their scores, their scaling, and what is refused."""

import os
import re
import runpy
import shutil
import tomllib
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from uuid import uuid4

import edlib
import numpy as np
import pod5
import pytest
import torch
from catcaller.engine import (
    Basecaller,
    Call,
    ModelError,
    OutputError,
    Read,
    Settings,
    SkippedInput,
    basecall_run,
    open_reads,
)
from catcaller.engine.backends.onnx_cpu import CpuNetwork
from catcaller.engine.backends.torch_lstm import LstmNetwork
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.finish.split import openings_of, split_call
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.ont import forward
from catcaller.engine.signal.cutting import Cuts
from catcaller.engine.signal.rescaling import Scaler
from catcaller.engine.signal.scaling import Scaling
from catcaller.engine.signal.windows import Windows
from catcaller.export.workflow import export
from helpers import DATA, EXAMPLE, catcaller, folder_records, needs_data, write_pod5
from ont_helpers import (
    PICOAMPS,
    R9_NAME,
    R10_NAME,
    fixed_config,
    in_our_layout,
    random_network,
    randomised,
    serial_config,
    write_config,
    write_dorado,
    write_tensor,
)

CONFIGS = {
    "fixed": fixed_config(),
    "tanh": serial_config(history=4),
    "clamps and a bottleneck": serial_config(last="swish", clamps=True, bottleneck=8, blank=0.5),
    "history 5": serial_config(history=5),
    "scored stays": serial_config(blank=None),
}
ONT = DATA / "ont-models"
HAC = ONT / "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
R10_RUN = {"context_tags": {}, "flow_cell_product_code": "FLO-MIN114"}


@pytest.fixture
def signal(random):
    return random.normal(size=(2, 300)).astype(np.float32)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_dorado(tmp_path_factory.mktemp("ont") / R10_NAME, serial_config() | PICOAMPS)


def scores_of(network, signal):
    return in_our_layout(network(torch.from_numpy(signal)[:, None]))


@pytest.mark.parametrize("kind", CONFIGS)
def test_both_kinds_of_folder_score_as_their_network(tmp_path, kind, signal):
    config = CONFIGS[kind]
    network = random_network(config)
    expected = scores_of(network, signal)
    (model,) = find_models(write_dorado(tmp_path / R10_NAME, config, network))
    np.testing.assert_allclose(CpuNetwork(model.graph)(signal), expected, atol=1e-4)
    with torch.no_grad():
        np.testing.assert_allclose(LstmNetwork(model)(torch.tensor(signal)), expected, atol=1e-4)
    np.testing.assert_allclose(
        forward.scores_of(model.layers, model.weights(), signal[0]), expected[0], atol=1e-4
    )
    training = write_config(tmp_path / "training", config)
    torch.save(random_network(config, 1).state_dict(), training / "weights_9.tar")
    torch.save(network.state_dict(prefix="module.encoder."), training / "weights_10.tar")
    export(training, tmp_path / "converted", name=R10_NAME)
    (converted,) = find_models(tmp_path / "converted")
    for graph in (converted.graph, (converted.path / "model.onnx").read_bytes()):
        np.testing.assert_allclose(CpuNetwork(graph)(signal), expected, atol=1e-4)
    with pytest.raises(ModelError, match="Bonito training folder: convert it"):
        find_models(training)


@needs_data
@pytest.mark.skipif(not find_spec("bonito"), reason="needs `pip install --no-deps ont-bonito`")
@pytest.mark.parametrize(
    "folder",
    [
        *sorted(ONT.glob("dna*")),
        *sorted(ONT.glob("configs/dna*_[fh]a[sc]*@v[34].?*")),
    ],
    ids=lambda folder: folder.name,
)
def test_scores_are_those_of_bonito(tmp_path, folder, signal):
    """Its package needs CUDA libraries, but its file of layers does not."""
    package = Path(find_spec("bonito").origin).parent
    layers = runpy.run_path(package / "nn.py")
    config = tomllib.loads((folder / "config.toml").read_text())
    if "type" in config["encoder"]:
        network = layers["from_dict"](config["encoder"])
    else:
        source = (package / "crf/model.py").read_text()
        exec(source[source.index("def conv(") : source.index("@register")], layers)
        network = layers["rnn_encoder"](4, config["global_norm"]["state_len"], **config["encoder"])
    network = randomised(network)
    if stored := list(folder.glob("*.tensor")):
        network.apply(layers["fuse_bn_"])
        for path in stored:
            (values,) = torch.jit.load(path).state_dict().values()
            network.get_parameter(path.stem).data.copy_(values)
    else:
        folder = write_dorado(tmp_path / folder.name, config, network)
    scores = CpuNetwork(find_models(folder)[0].graph)(signal)
    np.testing.assert_allclose(scores, scores_of(network, signal), atol=1e-3)


@pytest.mark.parametrize("history", [3, 4, 5])
def test_the_widest_scores_give_a_posterior(tmp_path, history, random):
    (model,) = find_models(write_config(tmp_path / R10_NAME, serial_config(history=history)))
    limit, states = model.layers.head.high, 4**history
    scores = np.full((3, 40, 5 * states), -limit, np.float32)
    scores[0, :, 0] = limit  # One state gains all that it can over the others.
    scores[1] *= random.choice([-1, 1], scores[1].shape)
    scores[2, np.arange(40), random.integers(5 * states, size=40)] = limit
    assert limit >= 7
    np.testing.assert_allclose(posterior_of(scores).sum(2), 1, atol=1e-3)


def test_each_generation_has_its_own_scaling(tmp_path, example_reads):
    read = replace(example_reads[0], calibration=(10.0, 0.2))

    def scaling(name, config, read=read):
        (model,) = find_models(write_config(tmp_path / name, config))
        found = Scaler(model).measure(read)
        return found.shift, found.scale

    assert scaling(R10_NAME, serial_config() | PICOAMPS) == (440, 100)
    low, middle, high = np.quantile(read.signal, [0.2, 0.5, 0.9])
    expected = 0.51 * (low + high), 0.53 * (high - low)
    assert scaling(R10_NAME, serial_config()) == pytest.approx(expected, rel=0.02)
    own = {"normalisation": {"quantile_a": 0.5, "shift_multiplier": 0.4, "scale_multiplier": 1}}
    expected = 0.4 * (middle + high), high - middle
    assert scaling(R10_NAME, serial_config() | own) == pytest.approx(expected, rel=0.03)
    deviation = 1.4826 * np.median(np.abs(read.signal - middle))
    expected = middle, deviation
    assert scaling(R9_NAME, fixed_config()) == pytest.approx(expected, rel=0.05)
    bare = scaling(R10_NAME, serial_config() | PICOAMPS, Read("", read.signal))
    assert bare == pytest.approx((middle, read.signal.std()), rel=0.15)


def test_a_recorded_open_pore_moves_the_shift(tiny, tmp_path):
    with pod5.Reader(EXAMPLE / "reads.pod5") as reader, pod5.Writer(tmp_path / "a.pod5") as writer:
        read = next(reader.reads()).to_read()
        run = replace(read.run_info, flow_cell_product_code="FLO-PRO114M")
        for level in (float("nan"), 209.21, 0.0):
            writer.add_read(replace(read, read_id=uuid4(), run_info=run, open_pore_level=level))
    scaler = Scaler(find_models(tiny)[0])
    found = [(scaler.measure(each), each.calibration) for each in open_reads(tmp_path / "a.pod5")]
    currents = [(scaling.shift + offset) * unit for scaling, (offset, unit) in found]
    assert currents == pytest.approx([90, 100, 90])


@pytest.mark.parametrize(("picoamps", "samples", "parts"), [(165, 60, 1), (180, 8, 2)])
def test_on_r10_a_high_level_of_dna_is_no_opening(tiny, picoamps, samples, parts):
    signal = np.full(6000, 90, np.int16)
    signal[3000 : 3000 + samples] = picoamps
    moves, (model,) = np.ones(1000, np.uint8), find_models(tiny)
    call = Call("a", "A" * 1000, bytes(1000), moves, 6, 0, 90.0, 20.0, R10_NAME, Read("a", signal))
    openings = openings_of(signal, np.zeros(1, int), np.array([(0, 6000, 90.0, 20.0)]), model)
    assert len(split_call(call, openings[:, 1:].tolist(), model.signal)) == parts


def test_a_short_window_is_padded_with_its_mirror_image(tiny, long_signal):
    (model,) = find_models(tiny)
    cuts = Cuts.of([Scaling(10, 910, 500, 60)], np.zeros(1, np.int64), model)
    cuts.fill(windows := Windows.empty(1, model.window), long_signal)
    expected = np.pad(long_signal[10:910], (0, model.window - 900), "symmetric")
    assert np.array_equal(windows.signal[0], expected)


@pytest.mark.parametrize(
    ("name", "rate", "suits"),
    [
        ("dna_r10.4.1_e8.2_400bps_hac@v5.0.0 (1)", 5000, "R10.4.1 DNA at 5000 Hz and 400 bases/s"),
        ("dna_r10.4.1_e8.2_260bps_fast@v4.0.0", None, "R10.4.1 DNA at 4000 Hz and 260 bases/s"),
        ("dna_r9.4.1_e8_hac@v3.3", None, "R9.4.1 DNA at 4000 Hz and 450 bases/s"),
        ("dna_r9.4.1_e8.1_fast@v3.4", None, "R9.4.1 DNA at 4000 Hz and 250 bases/s"),
    ],
)
def test_the_name_gives_the_chemistry_even_through_a_link(tmp_path, name, rate, suits):
    config = fixed_config() | ({"run_info": {"sample_rate": rate}} if rate else {})
    (tmp_path / "link").symlink_to(write_config(tmp_path / "a" / name, config))
    (tmp_path / name).symlink_to(write_config(tmp_path / "nameless", config))
    for folder in ("link", name):
        (model,) = find_models(tmp_path / folder)
        assert (model.name, str(model.suitability)) == (name.split()[0], suits)
    with pytest.raises(ModelError, match="rename the folder"):
        find_models(tmp_path / "nameless")


def with_layer(number, **changes):
    config = serial_config()
    config["encoder"]["sublayers"][number] |= changes
    return config


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        (
            R10_NAME,
            {"model": {"encoder": {"a": {"type": "transformer"}}}},
            "transformer",
        ),
        (R10_NAME, with_layer(4, type="flstm"), "flstm"),
        (R10_NAME, {"modbases": {}}, "modified-base"),
        ("rna004_130bps_hac@v5.0.0", serial_config(), "RNA"),
        ("dna_r10.4.1_e8.2_5khz_stereo@v1.3", serial_config(), "duplex"),
        (R10_NAME, serial_config() | {"input": {"features": 13}}, "duplex"),
        (R10_NAME, fixed_config(size=10**9), "encoder.features: .* less than"),
        (R10_NAME, fixed_config(size=2048), "parameters, and the limit"),
        (R10_NAME, fixed_config(history=12), "state_len"),
        (R10_NAME, with_layer(5, size=20), "lstm layer do not fit"),
        (R10_NAME, with_layer(5, bidirectional=True), "bidirectional"),
        (R10_NAME, with_layer(0, activation="gelu"), "activation"),
        (R10_NAME, serial_config() | {"scaling": {"strategy": "pa"}}, "mean and stdev"),
    ],
)
def test_what_is_not_run_is_named(tmp_path, name, config, message):
    folder = write_config(tmp_path / name, config)
    with pytest.raises(ModelError) as raised:
        find_models(folder)
    assert re.search(message, str(raised.value).replace(str(folder), ""))


@pytest.mark.parametrize("fault", ["missing", "cut", "changed", "misshapen", "not finite"])
def test_a_damaged_tensor_is_named(tiny, tmp_path, fault, caplog):
    path = shutil.copytree(tiny, tmp_path / R10_NAME) / "5.rnn.weight_hh_l0.tensor"
    data = path.read_bytes()
    path.write_bytes(data[:2000] + b"?" + data[2001:] if fault == "changed" else data[:2000])
    if fault == "missing":
        path.unlink()
    elif fault in ("misshapen", "not finite"):
        write_tensor(path, np.full((64, 15 if fault == "misshapen" else 16), np.nan, np.float32))
    with pytest.raises(ModelError, match=path.name):
        Basecaller(path.parent, device="cpu")
    assert not caplog.text


def test_a_mixed_folder_is_called_without_torch(tiny, tmp_path, long_signal):
    write_pod5(tmp_path / "in/r9.pod5", [long_signal[:5000]])
    write_pod5(tmp_path / "in/r10.pod5", [long_signal[:7000]], 1, **R10_RUN)
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}
    catcaller("export", tiny, "-o", "converted", **options)
    catcaller("basecall", "in", "-m", "fast,converted", "--emit-moves", "-o", "out", **options)
    records = folder_records(tmp_path / "out")
    tags = [re.search(r"sv:Z:(\w+).*RG:Z:\S*?_(dna\S+).*mv:B:c,(\d)", each) for each in records]
    assert [each.groups() for each in tags] == [
        ("quantile", find_models("fast")[0].name, "5"),
        ("pa", R10_NAME, "6"),
    ]
    assert find_models(tiny)[0].sha256 == find_models(tmp_path / "converted")[0].sha256


def test_a_run_knows_its_model_by_the_weights(tiny, tmp_path, long_signal):
    reads = write_pod5(tmp_path / "in/r10.pod5", [long_signal[:2000]], **R10_RUN)
    config = serial_config() | PICOAMPS
    other = write_dorado(tmp_path / R10_NAME, config, random_network(config, 1))
    basecall_run(reads, tmp_path / "out", Settings(tiny, device="cpu", threads=1))
    with pytest.raises(OutputError, match=r"other settings \(models\)"):
        basecall_run(reads, tmp_path / "out", Settings(other, device="cpu", threads=1))


def test_a_refusal_names_the_model_that_would_fit(tiny, tmp_path, caller, long_signal):
    skipped = []
    path = write_pod5(tmp_path / "a.pod5", [long_signal[:2000]], sample_rate=5000, **R10_RUN)
    assert not list(caller.call(path, on_skip=skipped.append))
    with Basecaller(tiny, device="cpu", threads=1) as other:
        assert not list(other.call(EXAMPLE, on_skip=skipped.append))
    assert f"ONT's {HAC.name} is for them" in skipped[0].reason
    assert "-m fast is for them" in skipped[1].reason


@needs_data
def test_the_real_hac_calls_as_onts_engine_did_and_trims_and_splits_kit_14s_reads(long_signal):
    from catcaller.analysis.call_files import read_calls

    path = DATA / "r10/train/oligo_5khz.pod5"
    theirs = dict(
        (record.name, record.sequence)
        for record in islice(read_calls(path.with_suffix(".calls.fq.gz")), 20)
    )
    with Basecaller(HAC, device="cpu", threads=1) as caller:
        reads = list(open_reads(path, read_ids=theirs))
        offset, unit = reads[0].calibration
        opening = np.full(10, 200 / unit - offset, np.int16)
        twice = np.concatenate([reads[0].signal, opening, reads[0].signal])
        *calls, first, second = caller.call([*reads, replace(reads[0], signal=twice)])
        with pytest.raises(SkippedInput, match="wrong signal"):
            list(caller.call(long_signal[2000:11_000]))
    assert (len(calls), first.parent_id, second.parent_id) == (20, *[reads[0].read_id] * 2)
    errors = [
        edlib.align(call.sequence, theirs[call.read_id], "HW")["editDistance"] / len(call.sequence)
        for call in calls
    ]
    assert np.median(errors) < 0.08
    assert np.median([call.signal_start for call in calls]) > 200
