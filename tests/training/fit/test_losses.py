from dataclasses import replace

import numpy as np
import pytest
import torch
from catcaller.network import PRESETS
from catcaller.training.data.sampling import BAND, Batch
from catcaller.training.fit.losses import Lattice, crf_loss, plain_crf_loss, window_losses
from catcaller.training.fit.matrix_optimisers import Muon, Soap
from catcaller.training.fit.optimisers import learning_rate
from catcaller.training.fit.recipe import preset_recipe


def random_batch(frames, rates):
    steps = (torch.arange(frames + 1) * torch.tensor(rates)[:, None]).long()
    return Batch(torch.empty(0), torch.randint(4, (len(rates), frames + 20)), BAND + steps)


@pytest.mark.parametrize("history", [2, 3, 4])
@pytest.mark.parametrize("seed", range(4))
def test_the_fast_crf_loss_and_gradient_are_the_plain_ones(history, seed):
    torch.manual_seed(seed)
    lattice = Lattice.of(random_batch(70, [0.0, 0.3, 0.6, 0.95]), history)
    scores = (5 * torch.randn(4, 70, 5 * 4**history).mul(seed + 0.3).tanh()).requires_grad_()
    weights, results = torch.rand(4), []
    for loss in (crf_loss(scores, lattice), plain_crf_loss(scores.double(), lattice).float()):
        results.append((loss, *torch.autograd.grad(loss @ weights, scores)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("head", "columns"), [("crf", 320), ("ctc", 5)])
def test_a_label_too_long_for_its_window_is_dropped_without_a_nan(head, columns):
    torch.manual_seed(0)
    scores = torch.randn(2, 64, columns).log_softmax(2).clamp(-5).requires_grad_()
    losses, fits = window_losses(
        scores, random_batch(64, [0.5, 1.5]), replace(PRESETS["fast"], head=head)
    )
    losses.sum().backward()
    assert fits.tolist() == [True, False]
    assert losses[0] > 0 == losses[1]
    assert scores.grad.isfinite().all()
    assert (scores.grad[0].any(), scores.grad[1].any()) == (True, False)


def test_the_paper_preset_has_the_papers_schedule():
    recipe = preset_recipe("paper")
    rates = [learning_rate(recipe, 512, step, 0) for step in (5000, 10_000, 40_000)]
    assert rates == pytest.approx([2.21e-4, 4.42e-4, 2.21e-4], rel=0.01)
    assert (recipe.window, recipe.network.dropout, recipe.network.head) == (2048, 0.1, "ctc")


def test_the_linear_schedule_warms_up_holds_and_falls_to_its_final_share():
    settings = {"learning_rate": 1, "warmup_steps": 10, "decay_fraction": 0.5, "final_share": 0.2}
    recipe = preset_recipe("fast").changed(settings)
    rates = [learning_rate(recipe, 128, step, step / 100) for step in (5, 50, 80, 100)]
    assert rates == pytest.approx([0.5, 1, 0.6, 0.2])


def test_batched_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    start, gradients, results = torch.randn(3, 24, 16), torch.randn(2, 3, 24, 16), []
    for kind in (Muon, torch.optim.Muon):
        parameters = [matrix.clone().requires_grad_() for matrix in start]
        optimiser = kind(parameters, lr=0.1, weight_decay=0.1)
        for step in gradients:
            for parameter, gradient in zip(parameters, step, strict=True):
                parameter.grad = gradient.clone()
            optimiser.step()
        results.append(torch.stack(parameters).detach() - start)
    np.testing.assert_allclose(*results, atol=0.01)  # PyTorch's iterates in bfloat16.


@pytest.mark.parametrize("seed", range(3))
def test_soap_is_not_slowed_by_correlated_inputs_as_adam_is(seed):
    torch.manual_seed(seed)
    axes, wanted, losses = torch.linalg.qr(torch.randn(12, 12)).Q, torch.randn(8, 12) / 4, []
    inputs = axes * torch.logspace(0, -2, 12)
    for kind in (Soap, torch.optim.AdamW):
        weights = torch.zeros(8, 12, requires_grad=True)
        optimiser = kind([weights], lr=0.0, weight_decay=0.0)
        for step in range(200):
            optimiser.zero_grad()
            ((weights - wanted) @ inputs).square().sum().backward()
            optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 200)
            optimiser.step()
        losses.append((weights - wanted).square().sum().item())
    assert losses[0] < losses[1] / 10
