from dataclasses import replace

import pytest
import torch
from catcaller.engine import ModelError, OutputError
from catcaller.engine.models.qualities import Calibration
from catcaller.export.sources import load_source
from catcaller.training.fit import trainer
from catcaller.training.fit.checkpoints import Checkpoint
from helpers import tiny


@pytest.mark.parametrize("held_out", [0.0, 0.2])
def test_qualities_are_calibrated_only_on_held_out_reads(lab, tmp_path, held_out, caplog):
    recipe = tiny(lab, steps=40, validation_fraction=held_out)
    state = trainer.train([lab / "data"], tmp_path, recipe)
    assert state.identity > 0
    assert (load_source(tmp_path).calibration != Calibration()) == bool(held_out)
    assert ("not calibrated" in caplog.text) != bool(held_out)
    state.sources[0]["samples"], state.calibration = 0, (0.9, 3.0)
    state.save(tmp_path / "simulated.pt")
    assert load_source(tmp_path / "simulated.pt").calibration == Calibration()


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
