"""From simulated reads to a working model, through the commands."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from catcaller.analysis.call_files import read_calls
from catcaller.analysis.sequence import decode
from catcaller.engine import Basecaller, InputError, ModelError, OutputError, UsageError
from catcaller.engine.models.description import Model
from catcaller.training.data.dataset import Dataset
from catcaller.training.data.pores import load_pore_table
from catcaller.training.fit import trainer
from catcaller.training.fit.checkpoints import Checkpoint
from catcaller.training.fit.recipe import preset_recipe, read_recipe_file
from helpers import (
    DATA,
    EXAMPLE,
    ROOT,
    TINY,
    catcaller,
    identity,
    in_process,
    needs_data,
    tiny,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.mark.parametrize("head", ["crf", "ctc"])
def test_training_raises_identity(lab, tmp_path, head):
    (tmp_path / "recipe.toml").write_text(f'{TINY}head = "{head}"\n')
    truths, identities = [record.sequence for record in read_calls(lab / "reads/truth.fasta")], []
    for steps in (1, 300):
        run, model = tmp_path / f"run{steps}", tmp_path / f"model{steps}"
        in_process(
            "train", lab / "data", "--recipe", tmp_path / "recipe.toml", "--steps", steps, "-o", run
        )
        in_process("export", run, "-o", model)
        lines = (
            catcaller("basecall", lab / "reads", "-m", model, "--emit-fasta", "-n", 5)
            .stdout.decode()
            .splitlines()
        )
        identities.append(
            np.median(
                [identity(call, truth) for call, truth in zip(lines[1::2], truths, strict=False)]
            )
        )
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


def test_labels_are_the_genomes_and_sit_on_their_signal(lab):
    dataset, compact, table = (
        Dataset(lab / "data"),
        Dataset(lab / "compact"),
        load_pore_table(lab / "pore.tsv"),
    )
    genome = (lab / "genome.fa").read_text().split()[1]
    assert str(dataset.suitability) == "X1 DNA at 4000 Hz and 300 bases/s"
    assert dataset.description["bases"] > 45_000
    for stretch, small in zip(dataset, compact, strict=True):
        assert decode(stretch.bases) in genome or decode(3 - stretch.bases[::-1]) in genome
        expected = np.repeat(
            table.levels_of(stretch.bases), np.diff(stretch.starts, append=len(stretch.signal))
        )
        assert np.corrcoef(expected, stretch.signal)[0, 1] > 0.9
        np.testing.assert_array_equal(small.starts, stretch.starts)
        np.testing.assert_allclose(small.signal, stretch.signal, atol=0.021)
    held_out = dataset.held_out(0.2)
    assert 0 < held_out.sum() < len(dataset)
    assert not set(dataset.stretches["locus"][held_out]) & set(
        dataset.stretches["locus"][~held_out]
    )


@pytest.mark.parametrize("left_out", ["nothing", "signal_model.npz"])
def test_a_model_labels_reads_by_its_levels_or_its_scores(tmp_path, truths, model, left_out):
    copy = shutil.copytree(model.path, tmp_path / "model", ignore=shutil.ignore_patterns(left_out))
    in_process(
        "prepare",
        EXAMPLE,
        "--reference",
        EXAMPLE / "truth.fasta",
        "-m",
        copy,
        "-o",
        tmp_path / "data",
    )
    dataset = Dataset(tmp_path / "data")
    assert dataset.description["bases"] > 0.6 * sum(map(len, truths.values()))
    assert all(decode(stretch.bases) in "".join(truths.values()) for stretch in dataset)


def test_an_empty_dataset_is_an_error_that_says_why(lab, tmp_path):
    with pytest.raises(InputError, match="12 unmapped"):
        in_process("prepare", EXAMPLE, "--reference", lab / "genome.fa", "-o", tmp_path / "data")
    with pytest.raises(InputError, match="30 not the model's chemistry"):
        in_process(
            "prepare", lab / "reads", "--reference", lab / "genome.fa", "-o", tmp_path / "data"
        )
    assert not list(tmp_path.iterdir())


def test_bonitos_arrays_are_imported_with_their_base_order(lab, tmp_path):
    stretches = [stretch for stretch in Dataset(lab / "data") if len(stretch.signal) > 4000][:6]
    labels = [stretch.bases[stretch.starts < 4000] for stretch in stretches]
    np.save(
        tmp_path / "chunks.npy", np.array([3 * s.signal[:4000] + 1 for s in stretches], np.float16)
    )
    np.save(
        tmp_path / "references.npy", [np.pad(label + 1, (0, 600 - len(label))) for label in labels]
    )
    np.save(tmp_path / "reference_lengths.npy", np.array(list(map(len, labels)), np.uint16))
    in_process(
        "prepare",
        tmp_path,
        "--pore-table",
        lab / "pore.tsv",
        "--chemistry",
        "x1:4000:300",
        "-o",
        tmp_path / "data",
    )
    imported = Dataset(tmp_path / "data")
    assert len(imported) == 6
    for stretch, label in zip(imported, labels, strict=True):
        assert decode(stretch.bases) in decode(label)
        assert np.quantile(stretch.signal, [0.1, 0.9]) == pytest.approx([-1.24, 1.1], abs=0.15)


@pytest.mark.parametrize("optimiser", ["muon", "soap"])
def test_a_resumed_run_equals_an_unbroken_one(lab, tmp_path, optimiser):
    recipe = tiny(lab, steps=12, checkpoint_steps=5, optimiser=optimiser, network={"dropout": 0.1})

    def die(status):
        if status.step == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.train([lab / "data"], tmp_path / "broken", recipe, on_progress=die)
    assert Checkpoint.load(tmp_path / "broken/checkpoint.pt").step == 5
    with pytest.raises(OutputError, match="batch"):
        trainer.train([lab / "data"], tmp_path / "broken", replace(recipe, batch=4))
    resumed, unbroken = (
        trainer.train([lab / "data"], tmp_path / name, recipe) for name in ("broken", "whole")
    )
    torch.testing.assert_close(resumed.weights, unbroken.weights, rtol=0, atol=0)


def test_two_processes_give_the_update_of_one(lab, tmp_path):
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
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


def test_a_nan_stops_the_run_and_spares_the_checkpoint(lab, tmp_path, monkeypatch):
    def poison(status):
        if status.step == 6:
            monkeypatch.setattr(trainer, "learning_rate", lambda *arguments: float("nan"))

    with pytest.raises(ModelError, match="not finite at step 8"):
        trainer.train(
            [lab / "data"], tmp_path, tiny(lab, steps=20, checkpoint_steps=5), on_progress=poison
        )
    saved = Checkpoint.load(tmp_path / "checkpoint.pt")
    assert saved.step == 5
    assert all(tensor.isfinite().all() for tensor in saved.weights.values())


def test_fine_tuning_starts_from_the_model_and_replays_it(model, tmp_path, example_reads, caller):
    in_process(
        "train",
        ROOT / "tests/released/0.1.0/dataset",
        "--init",
        "fast",
        "--steps",
        2,
        "--batch",
        2,
        "-o",
        tmp_path / "run",
    )
    own, replay = Checkpoint.load(tmp_path / "run/checkpoint.pt").sources
    assert (replay["name"], replay["weight"]) == (
        "replay",
        pytest.approx(3 * own["weight"], abs=0.01),
    )
    in_process("export", tmp_path / "run", "-o", tmp_path / "model")
    with Basecaller(tmp_path / "model", device="cpu") as tuned:
        assert tuned.models[0].graph != model.graph
        assert tuned.models[0].pore_files() == model.pore_files()
        assert len(model.pore_files()) == 2
        assert (
            identity(
                next(tuned.call(example_reads[0])).sequence,
                next(caller.call(example_reads[0])).sequence,
            )
            > 0.97
        )


def test_another_pore_is_not_mixed_with_the_models_replay(lab, tmp_path):
    in_process("train", lab / "data", "--init", "fast", "--steps", 1, "--batch", 1, "-o", tmp_path)
    state = Checkpoint.load(tmp_path / "checkpoint.pt")
    assert [source["name"] for source in state.sources] == ["data"]
    assert (state.chemistry["pore"], state.pore_files) == ("x1", {})


def test_a_run_is_not_resumed_as_another_preset(lab, tmp_path):
    arguments = "train", lab / "data", "--recipe", lab / "tiny.toml", "--steps", 1, "-o", tmp_path
    in_process(*arguments)
    with pytest.raises(OutputError, match="preset"):
        in_process(*arguments, "--preset", "hac")


@pytest.mark.parametrize(
    "changes",
    [
        {"replay": 1},
        {"bach": 8},
        {"batch": "8"},
        {"batch": 0},
        {"network": {"width": 33}},
        {"optimiser": "sgd"},
        {"weights": {"a": "1"}},
    ],
)
def test_a_wrong_recipe_is_refused(changes):
    with pytest.raises(UsageError):
        preset_recipe("fast").changed(changes)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "models" / "recipes").glob("*.toml")), ids=lambda path: path.name
)
def test_the_committed_recipes_are_valid(path):
    changes = read_recipe_file(path)
    recipe = preset_recipe(changes.pop("preset", "fast")).changed(changes)
    assert recipe.steps or recipe.minutes


def test_evaluate_counts_errors_of_each_kind(tmp_path, random):
    # No two neighbours are alike, so each planted error has one best alignment.
    genome = decode((np.cumsum(random.integers(1, 4, 4000)) % 4).astype(np.uint8))
    other = {
        base: next(b for b in "ACGT" if b not in genome[at - 1 : at + 2])
        for at, base in ((300, 0), (600, 1), (900, 2))
    }
    call = (
        genome[:300]
        + other[0]
        + genome[301:600]
        + other[1]
        + genome[601:900]
        + other[2]
        + genome[900:1200]
        + genome[1203:2000]
    )
    (tmp_path / "ref.fa").write_text(f">g\n{genome}\n")
    (tmp_path / "calls.fq").write_text(
        f"@a\n{call}\n+\n{'5' * len(call)}\n@b\n{genome[2000:]}\n+\n{'5' * 2000}\n"
    )
    in_process(
        "evaluate",
        tmp_path / "calls.fq",
        "--reference",
        tmp_path / "ref.fa",
        "--reads",
        3,
        "--json",
        tmp_path / "e.json",
        "--plots",
        tmp_path / "e.html",
    )
    (found,) = json.loads((tmp_path / "e.json").read_text()).values()
    assert [found[kind] for kind in ("mismatches", "insertions", "deletions")] == pytest.approx(
        [2 / 40, 1 / 40, 3 / 40]
    )
    assert found["median_identity"] == pytest.approx(100 * 1995 / 2001)
    assert found["by_quality"] == [
        {"predicted": 20, "columns": 4001, "real": pytest.approx(-10 * np.log10(6 / 4001))}
    ]
    assert "By homopolymer length" in (tmp_path / "e.html").read_text()


@needs_data
def test_evaluate_agrees_with_the_independent_script(tmp_path):
    calls, reference = DATA / "r9/train/yeast.calls.fa.gz", DATA / "refs/yeast.fa.gz"
    in_process(
        "evaluate", calls, "--reference", reference, "--reads", 240, "--json", tmp_path / "e.json"
    )
    (found,) = json.loads((tmp_path / "e.json").read_text()).values()
    printed = subprocess.check_output(
        [sys.executable, DATA.parent / "tools/identity.py", reference, calls, "240"], text=True
    )
    percent, bases = found["median_identity"], found["aligned_bases"]
    assert printed == f"median identity {percent:.2f}%, {bases} bases aligned\n"
