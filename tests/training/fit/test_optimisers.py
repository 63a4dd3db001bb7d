import numpy as np
import pytest
import torch
from catcaller.training.fit.matrix_optimisers import Muon, Soap
from catcaller.training.fit.optimisers import learning_rate
from catcaller.training.fit.recipe import preset_recipe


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
