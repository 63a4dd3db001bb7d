"""The written-out passes against PyTorch's autograd."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from catcaller.engine import ModelError
from catcaller.engine.backends.int8 import usable_instruction_sets
from catcaller.network import Network, NetworkConfig
from catcaller.training.data.sampling import BAND, Batch
from catcaller.training.fit import passes, trainer
from catcaller.training.fit.losses import BatchLoss
from helpers import tiny

SMALL = NetworkConfig(width=64, kernels=(5, 9))
pytestmark = pytest.mark.skipif(not passes.has_written_passes(SMALL), reason="needs AVX2")


@pytest.fixture(autouse=True, params=["avx2", "vnni512"])
def kernel(request, monkeypatch):
    if request.param not in usable_instruction_sets():
        pytest.skip(f"needs {request.param}")
    kernel = import_module(f"catcaller.ext.backprop.{request.param}")
    monkeypatch.setattr("catcaller.training.fit.backprop.layers.kernel", kernel)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    threads = torch.get_num_threads()
    yield kernel
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("changes", "frames", "threads"),
    [
        ({}, 64, 1),
        ({"width": 96, "attention_heads": 3, "convolution_heads": 3, "history": 4}, 96, 2),
        ({"stride": 6, "span": 16, "attention_heads": 1, "ffn_kernel": 3, "history": 2}, 48, 5),
        ({"stride": 13, "kernels": (31, 1), "convolution_heads": 1}, 576, 1),
    ],
)
def test_losses_and_gradients_are_autograds(changes, frames, threads):
    from catcaller.training.fit.backprop.passes import WrittenPasses

    torch.manual_seed(frames)
    torch.set_num_threads(threads)
    network = Network(config := replace(SMALL, **changes))
    with torch.no_grad():
        for parameter in network.parameters():  # Or a norm's weight and bias could be left out.
            parameter += 0.1 * torch.randn_like(parameter)
    emitted = BAND + (torch.arange(frames + 1) * torch.tensor([0.3, 0.6, 1.5])[:, None]).long()
    signal = torch.randn(3, frames * config.stride)
    loss = BatchLoss(Batch(signal, torch.randint(4, (3, frames + 20)), emitted), config)
    expected = loss(network(signal))
    gradients = torch.autograd.grad(0.5 * expected.sum(), list(network.parameters()))
    found = WrittenPasses(network)(signal, loss, 0.5)
    torch.testing.assert_close(found, expected.detach(), rtol=2e-3, atol=0)
    assert torch.get_num_threads() == threads
    # The head's small gradients are sampled, and an untrained network has no others.
    for (name, parameter), gradient in zip(network.named_parameters(), gradients, strict=True):
        assert (parameter.grad - gradient).norm() < 0.08 * gradient.norm(), name


@pytest.mark.parametrize("rows", [16, 512, 1040])
def test_products_of_the_largest_values_do_not_overflow(kernel, rows):
    ones, out = np.ones((rows, 16), np.float32), np.zeros((16, 16), np.float32)
    kernel.add_outer_products(kernel.encode(ones), kernel.encode(-ones), out)
    np.testing.assert_allclose(out, -rows, rtol=1e-3)
    kernel.multiply(ones.T.copy(), kernel.encode(ones), np.ones(16, np.float32), out, True)
    np.testing.assert_allclose(out, 1, atol=1e-3 * rows)


def test_values_far_under_the_largest_are_not_rounded_away(kernel):
    small, out = np.full((2048, 16), 1e-4, np.float32), np.zeros((16, 16), np.float32)
    small[0, 0] = 1
    kernel.add_outer_products(kernel.encode(small), kernel.encode(np.ones_like(small)), out)
    assert out[1:].mean() == pytest.approx(0.2048, rel=0.05)
    ones, sums = np.ones_like(small), np.zeros(16, np.float32)
    kernel.sparse_backward(small, ones, ones, out, out.copy(), sums)
    assert sums[1:].mean() == pytest.approx(0.2048, rel=0.1)


def test_a_run_on_two_threads_learns_resumes_exactly_and_stops_at_a_nan(lab, tmp_path, monkeypatch):
    torch.set_num_threads(2)
    monkeypatch.setattr(passes, "AutogradPasses", None)
    recipe = tiny(lab, steps=30, checkpoint_steps=20, precision="mixed", network={"width": 64})

    losses = []

    def train(name, at_step_22):
        def on_progress(status):
            losses.append(status.loss)
            if status.step == 22:
                at_step_22()

        return trainer.train([lab / "data"], tmp_path / name, recipe, on_progress=on_progress)

    def poison():
        monkeypatch.setattr(trainer, "learning_rate", lambda *arguments: float("nan"))

    whole, rate = train("whole", lambda: None), trainer.learning_rate
    assert losses[-1] < 0.95 * losses[0]
    with pytest.raises(ModelError, match="not finite at step 24"):
        train("broken", poison)
    monkeypatch.setattr(trainer, "learning_rate", rate)
    resumed = train("broken", lambda: None)
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
