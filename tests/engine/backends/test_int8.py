"""The whole INT8 path: against PyTorch, across instruction sets, and as users meet it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch
from catcaller.engine import Basecaller, DeviceError, ModelError, UsageError
from catcaller.engine.backends import cpu
from catcaller.engine.backends.int8 import FusedSlot, load_kernel, usable_instruction_sets
from catcaller.engine.backends.int8.layout import pack_network
from catcaller.engine.backends.onnx_cpu import CpuSlot
from catcaller.engine.backends.self_check import distance_between, probe_windows
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.description import WEIGHTS
from catcaller.network import Network, NetworkConfig
from helpers import EXAMPLE, ROOT, catcaller, identity
from safetensors.numpy import load_file, save_file

SETS = usable_instruction_sets()
pytestmark = pytest.mark.skipif(not SETS, reason="this CPU has no fused kernel")


def random_config(random):
    attention_heads, convolution_heads = map(int, random.integers(1, 4, 2))
    return NetworkConfig(
        width=2 * attention_heads * convolution_heads * int(random.integers(7, 14)),
        kernels=tuple(map(int, random.choice([1, 3, 9, 31, 35], random.integers(1, 4)))),
        stride=int(random.integers(1, 9)),
        attention_heads=attention_heads,
        span=int(random.choice([16, 32, 48, 64])),
        convolution=str(random.choice(["dynamic", "lightweight"])),
        convolution_heads=convolution_heads,
        tap_softmax=bool(random.integers(2)),
        ffn_kernel=int(random.choice([0, 1, 5, 35])),
        head=str(random.choice(["crf", "crf", "ctc"])),
        history=int(random.integers(2, 6)),
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_network_of_the_family_scores_as_in_pytorch_and_alike_on_every_set(seed):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = Network(config := random_config(random)).eval().requires_grad_(False)
    for values in network.parameters():  # Norms and biases start out as no test at all.
        values += 0.3 * torch.randn_like(values) * (values.ndim == 1)
    weights = {name: values.numpy() for name, values in network.state_dict().items()}
    fused = [
        kernel.Network(pack_network(asdict(config), weights, kernel))
        for kernel in map(load_kernel, SETS)
    ]
    for steps in (1, 2, 5):
        signal = random.normal(size=steps * config.length_step).astype(np.float32)
        expected = posterior_of(network(torch.from_numpy(signal)[None]).numpy())[0]
        first, *others = (each.posterior(signal) for each in fused)
        assert np.abs(first - expected).sum(1).max() / 2 < 0.08
        assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("tier", ["fast", "hac"])
def test_shipped_models_score_as_their_graphs_on_any_number_of_threads(tier):
    model = find_models(tier)[0]
    signal = probe_windows(model, 4).scaled()
    first, *others = (FusedSlot(model, name) for name in SETS)
    alone = first.posterior(signal)
    assert distance_between(alone, CpuSlot(model, model.graph).posterior(signal)) < 0.1
    assert all(np.array_equal(alone, other.posterior(signal)) for other in others)
    with ThreadPoolExecutor(8) as pool:
        for together in pool.map(first.posterior, [signal[:2]] * 8):
            np.testing.assert_array_equal(together, alone[:2])


def test_the_command_runs_the_kernel_by_default_and_says_so(tmp_path):
    fused, reference = f"the fused {SETS[0]} kernel in INT8", "onnxruntime in FP32"
    calls = []
    for number, (options, path) in enumerate([([], fused), (["--precision", "fp32"], reference)]):
        run = tmp_path / str(number)
        result = catcaller("basecall", EXAMPLE, "-x", "cpu", "--emit-fasta", "-o", run, *options)
        assert path in result.log
        assert path in json.loads((run / "manifest.json").read_text())["attempts"][0]["device"]
        calls.append("".join(next(run.glob("fasta_pass/*")).read_text().splitlines()[1::2]))
    assert 0.93 < identity(*calls) < 1
    assert f"fused {SETS[0]} kernel" in " ".join(catcaller("doctor").stdout.decode().split())


def test_a_cpu_without_a_kernel_gets_onnx_runtime(monkeypatch, example_reads):
    monkeypatch.setattr(cpu, "usable_instruction_sets", list)
    with Basecaller(device="cpu") as caller:
        assert str(caller.hardware) == "the CPU with onnxruntime in FP32"
        assert next(caller.call(example_reads[0])).sequence
    with pytest.raises(DeviceError, match="AVX2"):
        Basecaller(precision="int8")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "sdot" if "avx2" in SETS else "avx2"}, DeviceError, "cannot run here"),
        ({"backend": "avx2", "precision": "fp32"}, UsageError, "INT8 only"),
        ({"backend": "avx2", "device": "cuda:0"}, UsageError, "CPU only"),
        ({"precision": "int8", "backend": "torch"}, UsageError, "CPU only"),
        ({"precision": "int8", "backend": "onnxruntime"}, DeviceError, "cannot run in INT8"),
    ],
)
def test_what_cannot_be_had_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        Basecaller(**options)


@pytest.mark.parametrize("fault", ["missing", "cut", "misshapen", "not finite", "another's"])
def test_weights_that_are_not_the_graphs_are_not_used(tmp_path, model, caplog, fault):
    folder = shutil.copytree(model.path, tmp_path / "model")
    weights = load_file(folder / WEIGHTS)
    head = weights["head.weight"]
    changed = {"misshapen": head[1:], "not finite": head * np.nan, "another's": head[::-1].copy()}
    save_file(weights | {"head.weight": changed.get(fault, head)}, folder / WEIGHTS)
    if fault == "missing":
        (folder / WEIGHTS).unlink()
    elif fault == "cut":
        (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:100_000])
    with Basecaller(folder, device="cpu") as caller:
        assert not caller.hardware.fused
    assert WEIGHTS in caplog.text
    with pytest.raises(ModelError, match=WEIGHTS):
        Basecaller(folder, precision="int8")


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_a_model_with_an_int8_graph_of_version_0_3_opens(example_reads, backend):
    with Basecaller(ROOT / "tests/released/0.3.0/int8_model", backend=backend) as caller:
        assert (caller.hardware.precision, caller.hardware.fused) == ("int8", backend == "auto")
        assert len(next(caller.call(example_reads[0])).moves) > 1000
