"""What each release stored still opens. `released/VERSION` was written by that version."""

import hashlib
import re
import shutil
from dataclasses import replace

import pytest
from catcaller.analysis.sequence import decode
from catcaller.engine import Basecaller, Manifest, ModelError, OutputError, Settings, basecall_run
from catcaller.engine.models.catalogue import find_models
from catcaller.training.data.corpus import Corpus
from catcaller.training.data.dataset import Dataset
from catcaller.training.fit.checkpoints import Checkpoint
from catcaller.training.fit.recipe import preset_recipe
from helpers import EXAMPLE, ROOT, catcaller, folder_records, identity, in_process, summary_rows

RELEASED = ROOT / "tests" / "released" / "0.1.0"
FIRST_MODEL = "dna_r9.4.1_catcaller_fast@v0.1.0"


def test_a_dataset_opens(truths):
    dataset = Dataset(RELEASED / "dataset")
    assert (len(dataset), dataset.scaling) == (3, "med_mad")
    assert all(decode(stretch.bases) in "".join(truths.values()) for stretch in dataset)


@pytest.mark.parametrize(("weight", "scaling"), [(30, "med_mad"), (3, "quantile")])
def test_a_dataset_trains_beside_new_sources_and_the_heavier_scaling_holds(model, weight, scaling):
    recipe = preset_recipe("fast").changed({"weights": {"dataset": weight}})
    assert (
        Corpus([RELEASED / "dataset", model.path / "signal_model.npz"], recipe).scaling == scaling
    )


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_training_run_resumes_and_exports(tmp_path, version):
    stored = RELEASED.with_name(version) / "run"
    run = shutil.copytree(stored, tmp_path / "run")
    in_process("train", RELEASED / "dataset", "--steps", 3, "-o", run)
    state = Checkpoint.load(run / "checkpoint.pt")
    assert (state.step, state.recipe["network"]["width"]) == (3, 8)
    in_process("export", stored, "-o", tmp_path / "model")
    assert find_models(tmp_path / "model")[0].training["steps"] == 2
    assert find_models(tmp_path / "model")[0].scaling == "med_mad"


def test_a_signal_model_gives_reads_that_can_be_called(tmp_path, caller):
    in_process("simulate", RELEASED / "signal_model.npz", "-n", 1, "-o", tmp_path / "reads")
    (call,) = caller.call(tmp_path / "reads")
    assert identity(call.sequence, (tmp_path / "reads/truth.fasta").read_text().split()[-1]) > 0.8


def test_a_model_opens_by_path_and_keeps_its_digest(example_reads):
    with Basecaller(RELEASED / "model", device="cpu", threads=1) as caller:
        (call,), (model,) = caller.call(example_reads[0]), caller.models
    stored = b"".join((model.path / file).read_bytes() for file in ("model.toml", "model.onnx"))
    assert (call.model, call.scaling) == (FIRST_MODEL, "med_mad")
    assert call.sequence
    assert model.sha256 == hashlib.sha256(stored).hexdigest()
    with pytest.raises(ModelError, match="not shipped with this version: use fast"):
        find_models(FIRST_MODEL)


def test_a_run_whose_model_is_gone_finishes_with_the_current_one(tmp_path, caller, caplog):
    run, current = tmp_path / "calls", caller.models[0].name
    basecall_run(EXAMPLE, run, Settings(RELEASED / "model", device="cpu", threads=1), shard=(1, 2))
    with pytest.raises(OutputError, match=r"other settings \(models\)"):
        basecall_run(EXAMPLE, run, Settings("hac", device="cpu", threads=1), shard=(2, 2))
    manifest = basecall_run(EXAMPLE, run, caller, shard=(2, 2))
    assert re.search(f"began with {FIRST_MODEL}.*called by {current}", caplog.text)
    listed = [list(manifest.settings[key]) for key in ("earlier_models", "models")]
    assert (listed, manifest.counts.called_reads) == ([[FIRST_MODEL], [current]], 12)
    groups = {re.search(r"RG:Z:\S*?_(dna\S*)", record)[1] for record in folder_records(run)}
    assert groups == {FIRST_MODEL, current}


def stored_run(tmp_path, name):
    """In a project that has also moved since: `reads/` and `again/` hold the same 12 reads."""
    for folder in ("reads", "again"):
        shutil.copytree(EXAMPLE, tmp_path / folder)
    return shutil.copytree(RELEASED.with_name("0.3.0") / name, tmp_path / "calls")


def names(records):
    return sorted(record.split()[0].lstrip(">") for record in records)


def test_a_finished_run_opens_and_is_mended(tmp_path, caller, truths, caplog):
    run, inputs = stored_run(tmp_path, "finished"), [tmp_path / "reads", tmp_path / "again"]
    before, records = Manifest.load(run / "manifest.json"), folder_records(run)
    after = basecall_run(inputs, run, caller)
    assert (after.status, folder_records(run)) == ("complete", records)
    assert all("no longer shipped" in message for message in caplog.messages)
    assert replace(after.counts, samples=0) == replace(before.counts, samples=0)
    min(run.glob("bam_pass/*")).unlink()
    assert basecall_run(inputs, run, caller).status == "complete"
    assert names(folder_records(run)) == sorted(truths)


@pytest.mark.parametrize(
    ("name", "kind", "options", "reads"),
    [
        ("stopped", "bam", ["--kit-name", "SQK-RBK004"], [5, 7]),
        ("one_shard_of_two", "fasta", ["--emit-fasta", "--shard", "2/2"], [6, 6]),
    ],
)
def test_a_stopped_run_resumes(tmp_path, truths, name, kind, options, reads):
    run = stored_run(tmp_path, name)
    before = folder_records(run, kind)
    catcaller("basecall", "reads", "-o", "calls", "-t", 1, *options, cwd=tmp_path)
    manifest, after = Manifest.load(run / "manifest.json"), folder_records(run, kind)
    assert (names(after), set(before) - set(after)) == (sorted(truths), set())
    assert [attempt.reads for attempt in manifest.attempts] == reads
    assert manifest.attempts[0].device == "the CPU with onnxruntime in FP32"
    assert (manifest.counts.input_reads, len(summary_rows(run))) == (12, 12)
