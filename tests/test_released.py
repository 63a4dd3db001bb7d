"""What each release stored still opens. `released/VERSION` was written by that version."""

import hashlib
import json
import shutil
from threading import Event

import pytest
from catcaller.engine import Basecaller, Cancelled, OutputError, Settings, basecall_run
from catcaller.engine.model import find_models
from catcaller.training.checkpoints import Checkpoint
from catcaller.training.corpus import Corpus
from catcaller.training.dataset import Dataset
from catcaller.training.recipe import preset_recipe
from catcaller.training.sequence import decode
from helpers import EXAMPLE, ROOT, folder_records, identity, in_process

RELEASED = ROOT / "tests" / "released" / "0.1.0"
FIRST_MODEL = "dna_r9.4.1_catcaller_fast@v0.1.0"
SECOND_MODELS = [f"dna_r9.4.1_catcaller_{tier}@v0.2.0" for tier in ("fast", "hac")]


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


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_training_run_resumes_and_exports(tmp_path, version):
    stored = RELEASED.with_name(version) / "run"
    run = shutil.copytree(stored, tmp_path / "run")
    in_process("train", RELEASED / "dataset", "--steps", 3, "-o", run)
    state = Checkpoint.load(run / "checkpoint.pt")
    assert (state.step, state.recipe["network"]["width"]) == (3, 8)
    in_process("export", stored, "-o", tmp_path / "model")
    assert find_models(tmp_path / "model")[0].training["steps"] == 2
    assert find_models(tmp_path / "model")[0].scaling == "med_mad"


@pytest.mark.parametrize("name", [FIRST_MODEL, *SECOND_MODELS])
def test_a_model_calls_the_reads_of_its_signal_model(tmp_path, name):
    (model,) = find_models(name)
    in_process("simulate", model.path / "signal_model.npz", "-n", 1, "-o", tmp_path / "reads")
    with Basecaller(name, device="cpu") as caller:
        (call,) = caller.call(tmp_path / "reads")
    assert identity(call.sequence, (tmp_path / "reads/truth.fasta").read_text().split()[-1]) > 0.8


@pytest.mark.parametrize("name", SECOND_MODELS)
def test_a_model_keeps_the_digest_that_run_folders_know_it_by(name):
    (model,) = find_models(name)
    stored = b"".join((model.path / file).read_bytes() for file in ("model.toml", "model.onnx"))
    assert model.sha256 == hashlib.sha256(stored).hexdigest()


@pytest.mark.parametrize("warm", [False, True])
def test_a_run_goes_on_with_the_model_that_it_began_with(tmp_path, caller, warm):
    first, stop = Settings(FIRST_MODEL, device="cpu"), Event()
    stop.set()
    with pytest.raises(Cancelled):
        basecall_run(EXAMPLE, tmp_path / "broken", first, cancel=stop)
    description = tmp_path / "broken/.catcaller/run.json"
    stored = json.loads(description.read_text())
    del stored["settings"]["consensus"]
    description.write_text(json.dumps(stored))
    with pytest.raises(OutputError, match=r"other settings \(consensus\)"):
        basecall_run(EXAMPLE, tmp_path / "broken", Settings(device="cpu", consensus=32))
    manifest = basecall_run(
        EXAMPLE, tmp_path / "broken", caller if warm else Settings(device="cpu")
    )
    basecall_run(EXAMPLE, tmp_path / "whole", first)
    assert list(manifest.settings["models"]) == [FIRST_MODEL] != [caller.models[0].name]
    assert folder_records(tmp_path / "broken") == folder_records(tmp_path / "whole")
