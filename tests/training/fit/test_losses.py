from dataclasses import replace

import pytest
import torch
from catcaller.network import PRESETS
from catcaller.training.data.sampling import BAND, Batch
from catcaller.training.fit.losses import BatchLoss, Lattice, crf_loss, plain_crf_loss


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
    loss = BatchLoss(random_batch(64, [0.5, 1.5]), replace(PRESETS["fast"], head=head))
    losses, fits = loss(scores), loss.fits
    losses.sum().backward()
    assert fits.tolist() == [True, False]
    assert losses[0] > 0 == losses[1]
    assert scores.grad.isfinite().all()
    assert (scores.grad[0].any(), scores.grad[1].any()) == (True, False)
