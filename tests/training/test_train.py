"""From a dataset to a working model, through the commands."""

import os
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from catcaller.analysis.call_files import read_calls
from catcaller.engine import Basecaller, OutputError, open_reads
from catcaller.engine.models.description import Model
from catcaller.training.fit import trainer
from catcaller.training.fit.checkpoints import Checkpoint
from catcaller.training.simulation import learned
from helpers import EXAMPLE, ROOT, TINY, catcaller, identity, in_process, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.mark.parametrize("head", ["crf", "ctc"])
def test_training_raises_identity(lab, tmp_path, head):
    (tmp_path / "recipe.toml").write_text(f'{TINY}head = "{head}"\n')
    truths, identities = [record.sequence for record in read_calls(lab / "reads/truth.fasta")], []
    reads = list(open_reads(lab / "reads"))[:5]
    for steps in (1, 300):
        run, model = tmp_path / f"run{steps}", tmp_path / f"model{steps}"
        in_process(
            "train", lab / "data", "--recipe", tmp_path / "recipe.toml", "--steps", steps, "-o", run
        )
        in_process("export", run, "-o", model)
        with Basecaller(model, device="cpu", threads=1) as caller:
            calls = [call.sequence for call in caller.call(reads)]
        identities.append(np.median(list(map(identity, calls, truths))))
    assert identities[1] > max(identities[0] + 0.1, 0.65)
    exported = Model.load(model)
    assert (exported.calibration.scale, exported.calibration.bias) == Checkpoint.load(
        run / "checkpoint.pt"
    ).calibration
    assert "300 steps" in (model / "README.md").read_text()
    logged = EventAccumulator(str(run / "logs")).Reload().Scalars("validation/identity")
    assert [event.step for event in logged] == [100, 200, 300]
    catcaller("basecall", EXAMPLE, "-m", model, status=1)
    assert exported.scaling == "quantile"
    assert (
        b"sv:Z:quantile"
        in catcaller("basecall", lab / "reads", "-m", model, "--emit-sam", "-n", 1).stdout
    )


def test_a_resumed_run_keeps_its_budget_and_preset(lab, tmp_path, caplog):
    def die(status):
        if status.step == 3:
            raise KeyboardInterrupt

    recipe = tiny(lab, steps=5, checkpoint_steps=2, preset="hac")
    with pytest.raises(KeyboardInterrupt):
        trainer.train([lab / "data"], tmp_path / "broken", recipe, on_progress=die)
    whole = trainer.train([lab / "data"], tmp_path / "whole", recipe)
    trainer.train([lab / "data"], tmp_path / "whole", replace(recipe, steps=4))
    assert "from 5 steps to 4 steps" in caplog.text
    in_process("train", lab / "data", "-o", tmp_path / "broken")
    resumed = Checkpoint.load(tmp_path / "broken/checkpoint.pt")
    assert (resumed.step, resumed.recipe) == (5, recipe.to_dict())
    assert resumed.weights["head.weight"].equal(whole.weights["head.weight"])


def test_two_processes_give_the_update_of_one(lab, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as server:
        launcher.append(f"--master-port={server.getsockname()[1]}")
    arguments = [
        "train",
        lab / "data",
        "--recipe",
        lab / "tiny.toml",
        "--steps",
        "3",
        "-x",
        "cpu",
        "-o",
        tmp_path / "two",
    ]
    subprocess.run(
        [*launcher, "-m", "catcaller.cli", *arguments],
        check=True,
        timeout=200,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    two = Checkpoint.load(tmp_path / "two/checkpoint.pt")
    assert two.device.startswith("2 x")
    one, shorter = (
        trainer.train([lab / "data"], tmp_path / f"one{n}", tiny(lab, steps=n)) for n in (3, 2)
    )
    torch.testing.assert_close(two.weights, one.weights, rtol=0, atol=2e-5)
    assert (one.weights["head.weight"] - shorter.weights["head.weight"]).abs().max() > 5e-4


@pytest.fixture
def briefly(tmp_path_factory, monkeypatch):
    """The usual validation and stock of simulated reads are sized for long runs."""
    monkeypatch.setitem(learned.STREAMS, "cpu", 8)
    (path := tmp_path_factory.mktemp("recipe") / "brief.toml").write_text("validation_windows = 8")
    return "--init", "fast", "--steps", 2, "--batch", 2, "--recipe", path


def test_fine_tuning_starts_from_the_model_and_replays_it(model, tmp_path, example_reads, briefly):
    in_process("train", ROOT / "tests/released/0.1.0/dataset", *briefly, "-o", tmp_path / "run")
    own, replay = Checkpoint.load(tmp_path / "run/checkpoint.pt").sources
    assert (replay["name"], replay["weight"]) == (
        "replay",
        pytest.approx(3 * own["weight"], abs=0.01),
    )
    in_process("export", tmp_path / "run", "-o", tmp_path / "model")
    tuned = Model.load(tmp_path / "model")
    assert tuned.graph != model.graph
    assert tuned.pore_files() == model.pore_files()
    assert len(model.pore_files()) == 2
    sequences = []
    for each in (tuned, model):
        # INT8's rounding alone would make the two differ by more than the training does.
        with Basecaller(each.path, device="cpu", precision="fp32", threads=1) as caller:
            sequences.append(next(caller.call(example_reads[0])).sequence)
    assert identity(*sequences) > 0.97


def test_another_pore_is_not_mixed_with_the_models_replay(lab, tmp_path, briefly):
    in_process("train", lab / "data", *briefly, "-o", tmp_path)
    state = Checkpoint.load(tmp_path / "checkpoint.pt")
    assert [source["name"] for source in state.sources] == ["data"]
    assert (state.chemistry["pore"], state.pore_files) == ("x1", {})


def test_a_run_is_not_resumed_as_another_preset(lab, tmp_path):
    arguments = "train", lab / "data", "--recipe", lab / "tiny.toml", "--steps", 1, "-o", tmp_path
    in_process(*arguments)
    with pytest.raises(OutputError, match="preset"):
        in_process(*arguments, "--preset", "hac")
