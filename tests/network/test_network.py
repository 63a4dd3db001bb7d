from dataclasses import replace

import pytest
import torch
from catcaller.engine.backends.torch_network import load_network
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.signal.scaling import measure_signal
from catcaller.network import PRESETS, Network
from catcaller.network.convolution import banded_convolution, plain_convolution, summed_convolution
from catcaller.network.growth import grown_weights
from catcaller.training.fit.cpu_kernels import use_cpu_kernels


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


@pytest.mark.parametrize(("preset", "millions"), [("paper", 6.4), ("hac", 1.57), ("fast", 0.45)])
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


SMALL = replace(PRESETS["fast"], width=32, kernels=(3, 5))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"kernels": (3, 5, 7)},
        {"kernels": (9, 7)},
        {"history": 4},
        {"history": 5, "kernels": (3, 9, 3, 3)},
        {"width": 2 * SMALL.width, "attention_heads": 4, "convolution_heads": 4},
        {
            "width": 3 * SMALL.width,
            "attention_heads": 6,
            "convolution_heads": 6,
            "history": 4,
            "kernels": (7, 7, 3),
        },
    ],
)
def test_a_grown_network_calls_as_before(changes):
    torch.manual_seed(1)
    small, large, signal = Network(SMALL), Network(replace(SMALL, **changes)), torch.randn(2, 320)
    large.load_state_dict(grown_weights(small, large.config))
    before, after = (
        posterior_of(network(signal).detach().numpy()).reshape(2, 64, 320, -1).sum(3)
        for network in (small, large)
    )
    torch.testing.assert_close(after, before, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"kernels": (3,)}, "can only gain"),
        ({"kernels": (5, 3)}, "can only gain"),
        ({"history": 2}, "can only gain"),
        ({"span": 16}, "can only gain"),
        ({"width": SMALL.width // 2}, "can only gain"),
        ({"width": 2 * SMALL.width}, "in proportion"),
        ({"attention_heads": 4}, "in proportion"),
    ],
)
def test_a_network_cannot_shrink_or_change_its_heads(changes, reason):
    with pytest.raises(ValueError, match=reason):
        grown_weights(Network(SMALL), replace(SMALL, **changes))


def test_a_model_half_as_wide_again_calls_nearly_as_before_and_its_new_channels_learn(
    model, long_signal
):
    small = load_network(model)
    large = Network(replace(small.config, width=192, attention_heads=3, convolution_heads=3))
    large.load_state_dict(grown_weights(small, large.config))
    signal = torch.from_numpy(
        measure_signal(long_signal, model.scaling).apply(long_signal[None, 1000:4200])
    )
    before, after = (posterior_of(n(signal).detach().numpy()) for n in (small, large))
    assert abs(after - before).sum(2).mean() / 2 < 0.1
    optimiser = torch.optim.SGD(large.parameters(), 1e-3)
    for _ in range(2):
        large(signal).square().mean().backward()
        optimiser.step()
    assert all(p.grad.reshape(len(p), -1).any(1).all() for p in large.parameters())


def test_windows_of_a_batch_do_not_mix():
    torch.manual_seed(2)
    network, signal = Network(SMALL), torch.randn(3, 480)
    torch.testing.assert_close(network(signal), torch.cat([network(row[None]) for row in signal]))
