import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from itertools import count
from threading import Event

import numpy as np
import pytest
from catcaller.engine import (
    Basecaller,
    Cancelled,
    DeviceError,
    InputError,
    ModelError,
    Read,
    Settings,
    basecall_run,
)
from catcaller.engine.backends.cuda.driver import Driver
from catcaller.engine.calls import mean_qscore
from catcaller.engine.models.chemistry import Chemistry
from catcaller.engine.settings import Options
from catcaller.engine.signal.cutting import Cuts
from catcaller.engine.signal.scaling import Scaling
from catcaller.engine.signal.windows import Windows
from helpers import DATA, EXAMPLE, folder_records, identity, needs_data, write_pod5


def contents(calls):
    return [
        (call.sequence, call.qualities, call.moves.tobytes(), call.signal_start) for call in calls
    ]


def test_the_example_is_called_in_order(caller, truths):
    calls = list(caller.call(EXAMPLE))
    assert [call.read_id for call in calls] == list(truths)
    assert np.median([identity(call.sequence, truths[call.read_id]) for call in calls]) > 0.75


@needs_data
@pytest.mark.parametrize(("tier", "least"), [("fast", 90.4), ("hac", 92.0)])
def test_a_shipped_model_keeps_its_accuracy_and_calibration(tier, least):
    from catcaller.analysis.call_files import Record
    from catcaller.analysis.evaluation import evaluate
    from catcaller.engine.calls import PHRED_LETTERS
    from catcaller.engine.finish.align import load_aligner

    identities = []
    with Basecaller(tier, device="cpu", trim=False, split=False) as caller:
        for name in ("klebsiella", "ecoli.pod5", "yeast.pod5"):
            calls = caller.call(DATA / "r9" / "test" / name)
            records = [
                Record(c.read_id, c.sequence, c.qualities.translate(PHRED_LETTERS).decode())
                for c in calls
            ]
            found = evaluate(records, load_aligner(DATA / "refs" / f"{name.split('.')[0]}.fa.gz"))
            identities.append(found.median_identity)
            assert abs(found.qscore_offset) < 1
    assert np.mean(identities) >= least


@pytest.mark.parametrize("consensus", [0, 32])
def test_calls_do_not_depend_on_batch_threads_or_neighbours(example_reads, consensus):
    with Basecaller(device="cpu", consensus=consensus) as caller:
        expected = contents(caller.call(example_reads[:5]))
    for threads, batch in ((1, 1), (3, 7)):
        with Basecaller(
            device="cpu", threads=threads, batch_size=batch, consensus=consensus
        ) as other:
            assert contents(other.call(example_reads[4::-1]))[::-1] == expected


def test_the_consensus_makes_fewer_errors(caller, truths):
    with Basecaller(device="cpu", consensus=64) as careful:
        plain, edited = (
            np.mean([identity(call.sequence, truths[call.read_id]) for call in each.call(EXAMPLE)])
            for each in (caller, careful)
        )
    assert edited > plain


def test_windows_cover_every_frame_with_the_reads_own_samples(model, random):
    hop = model.window - model.overlap
    edges = [
        n * hop + extra + nudge
        for n in (0, 1, 2)
        for extra in (model.overlap, model.window)
        for nudge in range(-6, 7)
    ]
    for length in [5, 9, *edges, *random.integers(5, 30_000, 50)]:
        signal = random.integers(1, 999, length + 9).astype(np.int16)
        frames = length // model.stride
        cuts = Cuts.of([Scaling(4, length + 4, 0.0, 1.0)], np.zeros(1, int), model)
        windows = Windows.empty(len(cuts), model.window)
        cut = random.integers(len(windows) + 1)
        for rows in (slice(0, cut), slice(cut, None)):
            cuts.fill(windows[rows], signal, rows.start)
        for number, (row, valid) in enumerate(
            zip(windows.signal, windows.frames * model.stride, strict=True)
        ):
            np.testing.assert_array_equal(row[:valid], signal[4 + number * hop :][:valid])
        assert (len(windows) - 1) * hop // model.stride + windows.frames[-1] == frames
        assert (windows.frames[:-1] == model.frames).all()


def test_the_move_table_holds_at_every_length_and_after_trimming(caller, long_signal, random):
    lengths = [0, 1, 4, 5, 6, 159, 161, 3840, 3845, 7520, *random.integers(10, 12_000, 25)]
    for length, call in zip(
        lengths, caller.call(long_signal[:length] for length in lengths), strict=True
    ):
        start, end = sorted(random.integers(0, len(call.sequence) + 1, 2))
        for each in (call, call.trimmed(start, end) if start < end else call):
            assert each.moves.sum() == len(each.sequence) == len(each.qualities)
            assert len(each.moves) == (each.signal_end - each.signal_start) // each.stride
            assert each.signal_end <= length
        if start < end:
            samples = [c.signal_start + c.stride * np.flatnonzero(c.moves) for c in (call, each)]
            np.testing.assert_array_equal(samples[0][start:end], samples[1])


@pytest.mark.parametrize("signal", [[], [7], [500] * 9000, [-32768, 32767] * 2000])
def test_odd_signals_give_a_call(caller, signal):
    (call,) = caller.call(np.array(signal, np.int16))
    assert len(call.sequence) == len(call.qualities)
    assert len(set(signal)) > 1 or (call.sequence, call.mean_qscore) == ("", 0)


def test_mean_qscore_averages_errors_and_skips_the_first_60():
    assert mean_qscore(bytes([10, 20])) == pytest.approx(12.596, abs=1e-3)
    assert mean_qscore(bytes([2] * 60 + [20])) == 20


def test_one_caller_serves_many_threads(caller, example_reads):
    expected = contents(caller.call(example_reads[:4]))
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda _: contents(caller.call(example_reads[:4])), range(4)))
            == [expected] * 4
        )


def test_input_is_taken_lazily_and_can_be_cancelled(caller, long_signal):
    taken, cancel = count(), Event()
    calls = caller.call((long_signal[:4000] for _ in taken), cancel=cancel)
    next(calls)
    cancel.set()
    with pytest.raises(Cancelled):
        next(calls)
    assert next(taken) < 200
    assert len(list(caller.call(long_signal[:4000]))) == 1


def test_closing_stops_a_running_call(long_signal):
    with Basecaller(device="cpu", threads=1) as caller:
        calls = caller.call(long_signal[:4000] for _ in count())
        next(calls)
    with pytest.raises(Cancelled):
        list(calls)


def test_wrong_chemistry_is_skipped_and_said_once_unless_forced(caller, example_reads, caplog):
    rna = replace(example_reads[0].run, chemistry=Chemistry("rna", "r9.4.1", 70, 3012))
    reads = [replace(read, run=rna) for read in example_reads[:3]]
    skipped, progress = [], []
    assert (
        len(
            list(
                caller.call(
                    [*reads, example_reads[3]], on_skip=skipped.append, on_progress=progress.append
                )
            )
        )
        == 1
    )
    assert [item.read_id for item in skipped] == [read.read_id for read in reads]
    assert (progress[-1].reads, progress[-1].skipped_reads) == (1, 3)
    (message,) = caplog.messages
    assert "reads.pod5" in message
    assert "RNA" in message
    with Basecaller(device="cpu", force_model=True) as forced:
        assert len(list(forced.call(reads))) == 3


def test_reads_that_name_no_pore_must_still_have_a_models_rate(caller, model):
    assert caller.models_for(Chemistry(sample_rate=4000))[0].name == model.name
    assert not caller.models_for(Chemistry(sample_rate=5000))


def test_arrays_must_be_raw_signal(caller, long_signal):
    wide = np.repeat(long_signal[:3000].astype(np.int64), 2)[::2]
    assert contents(caller.call(Read("a", wide))) == contents(caller.call(long_signal[:3000]))
    for wrong in (long_signal.astype(float), np.array([1, 70_000])):
        with pytest.raises(InputError):
            list(caller.call(wrong))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = ", "format_version = 9", "newer"),
        ("scores_per_frame = 320", "scores_per_frame = 80", "does not give"),
        ("stride = 5", "stride = 0", "not a model folder"),
        ('scaling = "quantile"', "", "lacks"),
        ("consensus = 0", "consensus = -1", "consensus is"),
        ("steps = [", "steps = [1,", "four steps"),
    ],
)
def test_a_bad_model_is_refused_on_load(model, tmp_path, old, new, message):
    shutil.copytree(model.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.toml").write_text(
        (model.path / "model.toml").read_text().replace(old, new, 1)
    )
    with pytest.raises(ModelError, match=message):
        Basecaller(tmp_path, device="cpu")


@pytest.mark.parametrize(
    "options", [{"device": "cuda:0"}, {"backend": "tensorrt"}, {"backend": "torch"}]
)
def test_a_gpu_that_is_asked_for_and_missing_is_an_error(options, monkeypatch):
    monkeypatch.setattr("catcaller.engine.backends.find_driver", Driver)
    with pytest.raises(DeviceError, match="no CUDA GPU"):
        Basecaller(**options)


def test_the_typed_options_are_the_settings():
    assert ["model", *Options.__annotations__] == [field.name for field in fields(Settings)]


def test_the_api_prints_nothing_and_loads_no_torch(tmp_path):
    (tmp_path / "bad.blow5").write_bytes(b"not a signal file")
    program = f"""
import os, signal, sys
from catcaller.engine import Basecaller
before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
with Basecaller(device="cpu") as caller:
    assert list(caller.call([{str(EXAMPLE)!r}, {str(tmp_path)!r}], on_skip=str))
assert before == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
assert "onnxruntime" not in sys.modules or not caller.hardware.fused
with Basecaller(device="cpu", precision="fp32") as caller:
    assert next(caller.call({str(EXAMPLE)!r}))
assert "torch" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, env={})
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")


def test_each_reads_chemistry_picks_its_model_within_the_tier(
    model, tmp_path, monkeypatch, long_signal
):
    for pore in ("r9.4.1", "r10.4.1"):
        description = shutil.copytree(model.path, tmp_path / "models" / pore) / "model.toml"
        text = description.read_text().replace("r9.4.1", pore)
        description.write_text(
            text.replace("speed = 450", "speed = 400") if pore == "r10.4.1" else text
        )
    monkeypatch.setattr("catcaller.engine.models.catalogue.SHIPPED", tmp_path / "models")
    for number, cell in enumerate(("FLO-MIN114", "FLO-MIN106", "FLO-MIN111", "FLO-PRO114M")):
        write_pod5(
            tmp_path / "in" / f"{number}.pod5",
            [long_signal[:5000]],
            number,
            context_tags={},
            flow_cell_product_code=cell,
        )
    manifest = basecall_run(tmp_path / "in", tmp_path / "out", Settings(device="cpu"))
    assert [item.path.name for item in manifest.skipped] == ["2.pod5"]
    pores = [
        re.search("RG:Z:.*_dna_(.*)_catcaller", record)[1]
        for record in folder_records(tmp_path / "out")
    ]
    assert pores == ["r10.4.1", "r9.4.1", "r10.4.1"]
