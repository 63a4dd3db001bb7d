from dataclasses import replace

import pytest
import torch
from catcaller.network import PRESETS, Network
from catcaller.network.convolution import banded_convolution, plain_convolution, summed_convolution
from catcaller.training.cpu_kernels import use_cpu_kernels


@pytest.mark.parametrize("size", [1, 3, 7, 17, 31, 49])
@pytest.mark.parametrize("convolve", [plain_convolution, banded_convolution, summed_convolution])
def test_convolutions_follow_the_papers_formula(convolve, size):
    torch.manual_seed(size)
    values, taps = torch.randn(2, 32, 6), torch.randn(2, 32, 3, size)
    expected = torch.zeros_like(values)
    for frame in range(32):
        for tap in range(size):
            if 0 <= (source := frame + tap - size // 2) < 32:
                expected[:, frame] += (
                    taps[:, frame, :, tap].repeat_interleave(2, 1) * values[:, source]
                )
    torch.testing.assert_close(convolve(values, taps), expected)


@pytest.mark.parametrize(("preset", "millions"), [("paper", 6.4), ("hac", 1.3), ("fast", 0.33)])
def test_preset_sizes(preset, millions):
    count = sum(parameter.numel() for parameter in Network(PRESETS[preset]).parameters())
    assert count == pytest.approx(millions * 1e6, rel=0.06)


@pytest.mark.parametrize("convolution", ["dynamic", "lightweight"])
def test_cpu_kernels_give_pytorchs_scores_and_gradients(convolution):
    torch.manual_seed(0)
    network = Network(replace(PRESETS["fast"], width=32, convolution=convolution))
    signal, results = torch.randn(2, 320), []
    for _ in range(2):
        network.zero_grad()
        scores = network(signal)
        scores.square().mean().backward()
        results.append([scores, *(parameter.grad for parameter in network.parameters())])
        use_cpu_kernels(network)
    assert network.blocks[0].convolution.convolve is not banded_convolution
    torch.testing.assert_close(results[1], results[0], atol=1e-5, rtol=1e-3)
