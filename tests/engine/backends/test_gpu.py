"""The GPU's kernels, graphs and engines, each as far as it can be tried without a GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from catcaller.engine import DeviceError
from catcaller.engine.backends import tensorrt_engines
from catcaller.engine.backends.cuda.driver import Gpu
from catcaller.engine.backends.cuda.kernels import Variant, compile_kernels
from catcaller.engine.backends.gpu_graph import gpu_graph
from catcaller.engine.backends.onnx_cpu import CpuNetwork
from catcaller.engine.backends.precision import to_fp16
from catcaller.engine.backends.self_check import probe_windows
from catcaller.engine.backends.torch_gpu import serving_network
from catcaller.engine.decode.search import posterior_of
from catcaller.engine.decode.sparse import FRAME, all_moves, best_moves
from catcaller.engine.models.catalogue import find_models
from catcaller.export.graph import to_onnx
from catcaller.ext.crf import loss_and_gradient
from catcaller.network import PRESETS, Network
from ont_helpers import R9_NAME, fixed_config, write_dorado
from standin import KernelsOnHost

GPU = Gpu(0, "Test GPU", (9, 0))


@pytest.fixture
def tensorrt(tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tensorrt_engines.load_tensorrt()


@pytest.mark.parametrize("variant", [Variant(1, True), Variant(16, False), Variant(1024, True, 5)])
def test_nvrtc_compiles_the_kernels(variant):
    pytest.importorskip("cuda.bindings")
    pytest.importorskip("nvidia", reason="NVRTC is not installed")
    code = compile_kernels(variant, (9, 0))
    assert code.startswith(b"\x7fELF")
    assert (b"crf_best_moves" in code) == (variant.states > 1)


def run_posterior_kernel(variant, scores, answer):
    windows, frames, _ = scores.shape
    scratch = np.empty((windows, frames + 1, variant.states), np.float32)
    addresses = (array.ctypes.data for array in (scores, scratch, answer))
    KernelsOnHost(variant).posterior(0, windows, frames, *addresses)
    return answer


def exact_posterior(scores):
    """As the gradient of the log of all paths' weight, which no size of score upsets."""
    scores = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    windows, _, columns = scores.shape
    later = scores.new_zeros(windows, columns // 5)
    for row in reversed(scores.unbind(1)):
        onward = torch.cat([later, later.repeat_interleave(4, 1)], 1)
        later = (row + onward).reshape(windows, 5, -1).logsumexp(1)
    later.logsumexp(1).sum().backward()
    return scores.grad.float().numpy()


@pytest.mark.parametrize(
    ("variant", "spread"),
    [(Variant(64, True, 5), 1), (Variant(64, False), 0.5), (Variant(1024, True), 20)],
)
def test_the_crf_kernel_keeps_each_frames_best_moves_in_64_bytes(random, variant, spread):
    given = random.normal(0, spread, (2, 60, 5 * variant.states))
    given = given.astype(np.float16 if variant.half else np.float32)
    answer = run_posterior_kernel(variant, given, np.full((2, 60, 64), 0xAB, np.uint8))
    exact = exact_posterior(5 * np.tanh(given.astype(float)) if variant.tanh_scale else given)
    frames, expected = answer.view(FRAME), best_moves(exact).view(FRAME)
    np.testing.assert_allclose(frames["codes"].astype(int), expected["codes"], atol=1)
    assert (frames["history"] == expected["history"]).all()
    kept = all_moves(answer, variant.states)
    np.testing.assert_allclose(kept[kept > 0], exact[kept > 0], rtol=0.04)


def test_the_ctc_kernel_gives_the_hosts_posterior(random):
    scores = np.log(random.dirichlet(np.ones(5), (2, 300))).astype(np.float16)
    answer = run_posterior_kernel(Variant(1, True), scores, np.empty(scores.shape, np.float32))
    np.testing.assert_allclose(answer, posterior_of(scores.astype(np.float32)), rtol=1e-5)


def test_the_gpus_graph_scores_as_the_models_but_for_a_last_tanh(model, tmp_path):
    signal = probe_windows(model, 2).scaled()
    graph, scale = gpu_graph(model, "fp32")
    scores = CpuNetwork(model.graph)(signal)
    np.testing.assert_allclose(
        scale * np.tanh(CpuNetwork(graph)(signal).reshape(scores.shape)), scores, atol=2e-3
    )
    other = onnx.load_from_string(model.graph)
    next(node for node in other.graph.node if node.op_type == "Tanh").op_type = "Erf"
    onnx.save(other, tmp_path / "model.onnx")
    graph, scale = gpu_graph(replace(model, path=tmp_path), "fp32")
    scores = CpuNetwork(other.SerializeToString())(signal)
    assert scale == 0
    np.testing.assert_allclose(CpuNetwork(graph)(signal).reshape(scores.shape), scores, atol=2e-3)


def test_attention_over_a_whole_window_is_laid_out_anew_and_scores_the_same(model, tmp_path):
    torch.manual_seed(0)
    stored = to_onnx(Network(replace(PRESETS["paper"], width=32, kernels=(3,))), 256)
    (tmp_path / "model.onnx").write_bytes(stored)
    paper = replace(model, path=tmp_path, window=256, stride=4, scores_per_frame=5, network={})
    graph, scale = gpu_graph(paper, "fp32")
    assert all(len(each.dims) != 3 for each in onnx.load_from_string(graph).graph.initializer)
    signal = torch.randn(3, 256).numpy()
    scores = CpuNetwork(stored)(signal).reshape(-1, 5)
    assert scale == 0
    np.testing.assert_allclose(CpuNetwork(graph)(signal), scores, atol=1e-4)


def test_the_loss_kernel_gives_the_hosts_loss(monkeypatch):
    from catcaller.training.data.sampling import Batch
    from catcaller.training.fit import gpu_loss
    from catcaller.training.fit.losses import Lattice

    monkeypatch.setattr(gpu_loss, "Kernels", KernelsOnHost)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=0))
    torch.manual_seed(0)
    scores = 5 * torch.randn(4, 60, 320).tanh()
    batch = Batch(
        torch.empty(0), torch.randint(4, (4, 80)), 5 + (torch.rand(4, 61) < 0.5).cumsum(1)
    )
    indices = [part.int() for part in vars(Lattice.of(batch, 3)).values()]
    expected = loss_and_gradient(scores.numpy(), *(part.numpy() for part in indices))
    for given, wanted in zip(gpu_loss.loss_and_gradient(scores, *indices), expected, strict=True):
        np.testing.assert_allclose(given, wanted, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("preset", PRESETS)
def test_fp16_graphs_build_into_real_engines(tensorrt, preset, tmp_path):
    window = 2048 if preset == "paper" else 3840
    graph = to_onnx(Network(PRESETS[preset]), window)
    assert len(tensorrt.build(to_fp16(graph), window, 8, tmp_path / "timings")) > len(graph) / 4


def test_an_lstms_fp16_graph_builds_into_a_real_engine(tensorrt, tmp_path):
    (model,) = find_models(write_dorado(tmp_path / R9_NAME, fixed_config()))
    assert tensorrt.build(gpu_graph(model, "fp16")[0], model.window, 8, tmp_path / "timings")


def test_a_graph_that_tensorrt_refuses_is_an_error_with_its_reason(tensorrt, model, tmp_path):
    with pytest.raises(DeviceError, match=r"reading the graph.*Tunh"):
        tensorrt.build(model.graph.replace(b"Tanh", b"Tunh"), model.window, 8, tmp_path / "timings")


def test_an_engine_is_built_once_and_again_if_stale_or_damaged(tensorrt, model, monkeypatch):
    plans = []
    monkeypatch.setattr(
        tensorrt, "build", lambda *arguments: plans.append(b"plan %d" % len(plans)) or plans[-1]
    )
    engine = partial(tensorrt.engine, model.graph, model.window, GPU, 8)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(engine, [bytes, bytes])) == [b"plan 0"] * 2
    (entry,) = tensorrt_engines.cache_folder().glob("*.plan")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert engine(bytes) == b"plan 1"
    assert engine(lambda plan: None if plan == b"plan 1" else plan) == b"plan 2"
    assert (
        tensorrt.engine(model.graph, model.window, Gpu(0, "Other", (8, 0)), 8, bytes) == b"plan 3"
    )
    with pytest.raises(DeviceError, match="loading the engine"):
        engine(lambda plan: None)


def test_the_torch_back_ends_network_is_the_graphs(model):
    signal = probe_windows(model, 1).scaled()
    scores = serving_network(model, torch.device("cpu"), "fp32")(torch.from_numpy(signal))
    np.testing.assert_allclose(scores, CpuNetwork(model.graph)(signal), atol=5e-3)
