import argparse
import math
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from catcaller.engine import Basecaller, ModelError, UsageError
from catcaller.engine.backends.onnx_cpu import CpuNetwork
from catcaller.engine.models.catalogue import shipped_models
from catcaller.engine.models.description import Model
from catcaller.export import folder
from catcaller.export.sources import load_source
from catcaller.network import PRESETS, Network
from helpers import identity, in_process
from torch.nn import functional


@pytest.mark.parametrize("model", shipped_models(), ids=lambda model: model.name)
def test_shipped_graphs_are_standard_small_and_match_their_weights(model):
    graph = onnx.load_from_string(model.graph).graph
    assert {node.domain for node in graph.node} == {""}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert sum(path.stat().st_size for path in model.path.iterdir()) < 16 << 20
    assert folder.check_parity(model, load_source(model.path).network, None) < 1e-4


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("convolution", "head", "precision"),
    [("dynamic", "crf", "fp32"), ("lightweight", "ctc", "fp16")],
)
def test_every_kind_of_network_exports_and_calls(
    tmp_path, long_signal, preset, convolution, head, precision
):
    torch.manual_seed(0)
    config = replace(PRESETS[preset], width=48, convolution=convolution, head=head)
    config = replace(config, kernels=config.kernels[-2:])
    folder.export_model(
        replace(load_source("fast"), network=Network(config)), tmp_path / "model", precision
    )
    with Basecaller(tmp_path / "model", device="cpu") as caller:
        assert len(next(caller.call(long_signal[:5000])).moves) > 900
    if head == "ctc":
        with pytest.raises(UsageError, match="CRF"):
            Basecaller(tmp_path / "model", device="cpu", consensus=32)


def test_lower_precisions_call_nearly_alike(tmp_path, caller, example_reads):
    in_process("export", "fast", "--precision", "fp16", "-o", tmp_path / "model")
    card = (tmp_path / "model" / "README.md").read_text()
    identities = dict(re.findall(r"windows, (\w+) \| ([\d.]+)%", card))
    assert list(identities) == ["FP32", "FP16", "INT8"]
    assert np.ptp(list(map(float, identities.values()))) < 0.5
    with Basecaller(tmp_path / "model", device="cpu", precision="fp16") as other:
        assert (
            identity(
                next(other.call(example_reads[0])).sequence,
                next(caller.call(example_reads[0])).sequence,
            )
            > 0.9
        )
    network, signal = (
        CpuNetwork(Model.load(tmp_path / "model").graph),
        np.random.default_rng(0).normal(size=(2, 320)).astype("f4"),
    )
    np.testing.assert_array_equal(network(signal * np.float32([[1], [4]]))[0], network(signal)[0])


def test_a_graph_that_differs_from_pytorch_is_not_kept(tmp_path, monkeypatch):
    source = load_source("fast")
    wrong = folder.to_onnx(Network(source.network.config), 1280)
    monkeypatch.setattr(folder, "to_onnx", lambda *arguments: wrong)
    with pytest.raises(ModelError, match="differ from PyTorch"):
        folder.export_model(source, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Payload()}, tmp_path / "bad.pt")
    with pytest.raises(ModelError):
        load_source(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def published_scores(signal, width, kernels):
    """Makes weights under the published names, and applies them as the paper describes."""
    weights, half = {"position_encoding.pe": torch.zeros(1, 5000, width)}, width // 2

    def weight(name, *shape):
        return weights.setdefault(name, torch.randn(shape) / math.sqrt(shape[-1]))

    def linear(name, x, size, bias=True):
        return functional.linear(
            x,
            weight(f"{name}.weight", size, x.shape[-1]),
            weight(f"{name}.bias", size) if bias else None,
        )

    def norm(name, x):
        return functional.layer_norm(
            x, [width], weight(f"{name}.weight", width).add_(1), weight(f"{name}.bias", width), 1e-6
        )

    x = signal[:, None]
    for at, size in ((0, half), (3, width)):
        x = functional.conv1d(x, weight(f"src_embed.{at}.weight", size, x.shape[1], 3), None, 2, 1)
        mean, scale, bias = (
            weight(f"src_embed.{at + 1}.{name}", size)
            for name in ("running_mean", "weight", "bias")
        )
        weights[f"src_embed.{at + 1}.num_batches_tracked"] = torch.tensor(1)
        x = functional.batch_norm(
            x, mean, weight(f"src_embed.{at + 1}.running_var", size).abs_().add_(0.1), scale, bias
        ).relu()
    angles = torch.arange(x.shape[2])[:, None] / 10000 ** (torch.arange(width) // 2 * 2 / width)
    x = x.mT + torch.where(torch.arange(width) % 2 == 0, angles.sin(), angles.cos())
    for n, size in enumerate(kernels):
        far, near = norm(f"stack_layers.{n}.layer_norm", x).chunk(2, 2)
        first, second = (f"stack_layers.{n}.slf_attn.branches.{branch}" for branch in (0, 1))
        q, k, v = (
            linear(f"{first}.w_{name}", far, half, False).unflatten(2, (4, -1)).transpose(1, 2)
            for name in "qkv"
        )
        far = linear(
            f"{first}.fc",
            ((q @ k.mT / math.sqrt(half / 4)).softmax(3) @ v).transpose(1, 2).flatten(2),
            half,
            False,
        )
        u = functional.glu(linear(f"{second}.linear1", near, width))
        taps = (
            linear(f"{second}.weight_linear", u, 4 * size, False).unflatten(2, (4, size)).softmax(3)
        )
        unfolded = functional.pad(u, (0, 0, size // 2, size // 2)).unfold(1, size, 1)
        near = linear(
            f"{second}.linear2", (unfolded * taps.repeat_interleave(half // 4, 2)).sum(3), half
        )
        x = x + torch.cat([far, near], 2)
        ffn = f"stack_layers.{n}.ffn"
        x = x + linear(
            f"{ffn}.w_2", linear(f"{ffn}.w_1", norm(f"{ffn}.layer_norm", x), width).relu(), width
        )
    return weights, linear("final_proj", norm("layer_norm", x), 6)


def test_the_published_checkpoints_layout_converts(tmp_path):
    torch.manual_seed(0)
    signal = torch.randn(1, 2048)
    weights, logits = published_scores(signal, 32, (3, 7, 15, 31))
    stored = {
        "model": {f"module.{name}": tensor for name, tensor in weights.items()},
        "settings": argparse.Namespace(d=32),
        "epoch": 1,
    }
    torch.save(stored, tmp_path / "model.2048.chkpt")
    in_process("export", tmp_path / "model.2048.chkpt", "-o", tmp_path / "model")
    blank, a, t, c, g, _ = logits.unbind(2)
    scores = CpuNetwork(Model.load(tmp_path / "model").graph)(signal.numpy())
    np.testing.assert_allclose(
        scores, torch.stack([blank, a, c, g, t], 2).log_softmax(2), atol=1e-3
    )
