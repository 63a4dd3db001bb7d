from dataclasses import replace

import pytest
import torch
from catcaller.engine import UsageError
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.models.catalogue import find_models
from catcaller.network import PRESETS
from catcaller.training.data.corpus import CPU, Corpus
from catcaller.training.fit import teacher
from catcaller.training.fit.checkpoints import Checkpoint
from catcaller.training.fit.losses import TEACHER_SHARE, BatchLoss, log_total
from catcaller.training.fit.recipe import Recipe
from helpers import catcaller

RECIPE = Recipe(PRESETS["fast"], window_frames=64, teacher="hac")


def test_the_gradient_of_the_total_is_the_posterior():
    torch.manual_seed(0)
    scores = (5 * torch.randn(2, 40, 80).tanh()).requires_grad_()
    (gradient,) = torch.autograd.grad(log_total(scores).sum(), scores)
    expected = torch.from_numpy(posterior_of(scores.detach().numpy()))
    torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=0)


def test_a_teacher_of_longer_history_pulls_towards_its_own_moves(simulated, monkeypatch):
    corpus = Corpus([simulated], RECIPE)
    batch = corpus.training_sampler(CPU).batch(4, seed=0)
    fused = teacher.load_teacher(RECIPE, corpus, CPU)
    monkeypatch.setattr(teacher, "usable_instruction_sets", list)
    taught = teacher.load_teacher(RECIPE, corpus, CPU)(batch.signal)
    assert (taught - fused(batch.signal)).abs().sum(2).mean() < 0.2

    # What enters each of the pupil's states in one frame leaves it in the next.
    moves = taught.unflatten(2, (5, 64))
    entering = moves[:, :, 0] + moves[:, :, 1:].reshape(4, 64, 64, 4).sum(3)
    torch.testing.assert_close(entering[:, :-1], moves.sum(2)[:, 1:], atol=1e-3, rtol=0)

    scores = torch.randn(4, 64, 320, requires_grad=True)
    plain, both = (
        64 * torch.autograd.grad(BatchLoss(batch, RECIPE.network, each)(scores).sum(), scores)[0]
        for each in (None, lambda signal: taught)
    )
    pull = torch.from_numpy(posterior_of(scores.detach().numpy())) - taught
    torch.testing.assert_close(both, plain.lerp(pull, TEACHER_SHARE), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"history": 5}, "history"), ({"stride": 10}, "stride of 10"), ({"head": "ctc"}, "CRF")],
)
def test_a_teacher_must_suit_its_pupil(simulated, changes, cause):
    recipe = replace(RECIPE, network=replace(RECIPE.network, **changes))
    with pytest.raises(UsageError, match=cause):
        teacher.load_teacher(recipe, Corpus([simulated], recipe), CPU)


def test_a_teacher_must_be_for_the_reads(lab):
    with pytest.raises(UsageError, match=f"{find_models('hac')[0].name} cannot teach.*be for"):
        teacher.load_teacher(RECIPE, Corpus([lab / "data"], RECIPE), CPU)


def test_the_command_takes_a_teacher(simulated, tmp_path):
    (tmp_path / "brief.toml").write_text("steps = 2\nbatch = 2\nvalidation_windows = 2\n")
    options = "--recipe", tmp_path / "brief.toml", "-o", tmp_path / "run"
    catcaller("train", simulated, "--teacher", "hac", *options)
    assert Checkpoint.load(tmp_path / "run/checkpoint.pt").recipe["teacher"] == "hac"
