"""All of the GPU path that can be tried without a GPU."""

import inspect
import os
import re
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import gpu_doubles
import numpy as np
import pytest
import torch
from catcaller.engine import Basecaller, DeviceError
from catcaller.engine.backends import tensorrt_engines
from catcaller.engine.backends.cuda import kernels, streams
from catcaller.engine.backends.onnx_cpu import CpuNetwork
from catcaller.engine.backends.precision import graph_in, to_fp16
from catcaller.engine.backends.self_check import as_probabilities, probe_windows
from catcaller.engine.backends.slot import Gpu
from catcaller.engine.backends.torch_gpu import serving_network
from catcaller.engine.decode.search import posterior_of
from catcaller.export.graph import to_onnx
from catcaller.ext.crf import loss_and_gradient
from catcaller.network import PRESETS, Network
from helpers import identity

GPU = Gpu(0, "Test GPU", (9, 0), 10**9)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def kernels_on_cpu(built, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", gpu_doubles.Driver())
    for module in (kernels, streams):
        monkeypatch.setattr(module, "compile_kernels", partial(gpu_doubles.compile_for_cpu, built))


@pytest.fixture
def tensorrt(tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tensorrt_engines.load_tensorrt()


@pytest.mark.parametrize(
    ("states", "half"), [(1, True), (64, True), (64, False), (256, True), (1024, True)]
)
def test_nvrtc_compiles_the_kernels(states, half):
    pytest.importorskip("cuda.bindings")
    code = kernels.compile_kernels(states, half, (9, 0))
    assert code.startswith(b"\x7fELF")
    assert (b"crf_codes" in code) == (states > 1)


@pytest.mark.parametrize("columns", [5, 80, 320])
def test_the_posterior_kernel_gives_the_hosts_posterior(kernels_on_cpu, random, columns):
    scores = (5 * np.tanh(random.normal(-0.5, 1.5, (2, 300, columns)))).astype(np.float16)
    scratch, result = (
        np.empty((2, 301, columns // 5), np.float32),
        np.empty(scores.shape, "f4" if columns == 5 else "u1"),
    )
    kernels.Kernels(columns, True, (9, 0)).posterior(
        0, 2, 300, *(array.ctypes.data for array in (scores, scratch, result))
    )
    np.testing.assert_allclose(
        as_probabilities(result), posterior_of(scores.astype(np.float32)), rtol=0.07, atol=1e-9
    )


def test_the_loss_kernel_gives_the_hosts_loss(kernels_on_cpu, monkeypatch):
    from catcaller.training.data.sampling import Batch
    from catcaller.training.fit import gpu_loss
    from catcaller.training.fit.losses import Lattice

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


def test_a_graph_that_tensorrt_refuses_is_an_error_with_its_reason(tensorrt, model, tmp_path):
    with pytest.raises(DeviceError, match=r"reading the graph.*Tunh"):
        tensorrt.build(model.graph.replace(b"Tanh", b"Tunh"), model.window, 8, tmp_path / "timings")


def test_an_engine_is_built_once_and_again_if_stale_or_damaged(tensorrt, model, monkeypatch):
    plans = []
    monkeypatch.setattr(
        tensorrt, "build", lambda *arguments: plans.append(b"plan %d" % len(plans)) or plans[-1]
    )
    engine = partial(tensorrt.engine, model, GPU, "fp32", 8)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(engine, [bytes, bytes])) == [b"plan 0"] * 2
    (entry,) = tensorrt_engines.cache_folder().glob("*.plan")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert engine(bytes) == b"plan 1"
    assert engine(lambda plan: None if plan == b"plan 1" else plan) == b"plan 2"
    assert tensorrt.engine(model, Gpu(0, "Other GPU", (8, 0), 1), "fp32", 8, bytes) == b"plan 3"
    with pytest.raises(DeviceError, match="loading the engine"):
        engine(lambda plan: None)


@pytest.fixture
def two_gpus(tensorrt, kernels_on_cpu, model, monkeypatch):
    state, pycuda = gpu_doubles.make_pycuda(memory=20_000_000)
    monkeypatch.setitem(sys.modules, "pycuda.driver", pycuda)
    monkeypatch.setattr("catcaller.engine.backends.count_gpus", lambda: 2)
    monkeypatch.setattr(tensorrt, "build", lambda *arguments: b"plan")
    monkeypatch.setattr(
        tensorrt.module, "Runtime", gpu_doubles.make_runtime(graph_in(model, "fp16"), np.float16)
    )
    return state


def test_the_tensorrt_back_end_calls_as_the_cpu_does_and_frees_all(two_gpus, caller, example_reads):
    # The batch asked for fits the first slots but not the last, which must shrink.
    with Basecaller(streams=2, batch_size=8) as on_gpus:
        assert str(on_gpus.hardware) == "cuda:0 (Test GPU), cuda:1 (Test GPU) with tensorrt in FP16"
        calls = list(on_gpus.call(example_reads[:4]))
    for call, expected in zip(calls, caller.call(example_reads[:4]), strict=True):
        assert identity(call.sequence, expected.sequence) > 0.96
        assert call.mean_qscore == pytest.approx(expected.mean_qscore, abs=0.3)
    assert (two_gpus.used, two_gpus.pushed) == (0, 0)


def test_a_models_consensus_is_for_the_cpu_unless_asked_for(two_gpus, model, tmp_path, long_signal):
    folder = shutil.copytree(model.path, tmp_path / "model")
    (folder / "model.toml").write_text("consensus = 32\n" + (folder / "model.toml").read_text())

    def called(device, consensus):
        with Basecaller(folder, device=device, streams=1, consensus=consensus) as caller:
            return next(caller.call(long_signal[:7000])).sequence

    assert called("cpu", None) == called("cpu", 32) != called("cpu", 0)
    assert called("cuda:0", None) == called("cuda:0", 0) != called("cuda:0", 32)


def test_a_gpu_that_computes_wrongly_is_caught_before_any_read(
    two_gpus, monkeypatch, example_reads
):
    monkeypatch.setattr(kernels.Kernels, "scale_signal", lambda *arguments: None)
    with (
        pytest.raises(DeviceError, match="differ from the CPU"),
        Basecaller(batch_size=2) as on_gpus,
    ):
        list(on_gpus.call(example_reads))


def test_a_gpu_number_or_back_end_that_is_not_there_is_an_error(two_gpus):
    with pytest.raises(DeviceError, match="no GPU 2"):
        Basecaller(device="cuda:0,2")
    with pytest.raises(DeviceError, match="no CUDA provider"):
        Basecaller(device="cuda:0", backend="onnxruntime")


def test_the_torch_back_ends_network_is_the_graphs(model):
    signal = probe_windows(model, 1).scaled()
    scores = serving_network(model, torch.device("cpu"), "fp32")(torch.from_numpy(signal))
    np.testing.assert_allclose(scores, CpuNetwork(model.graph)(signal), atol=5e-3)


def methods(double):
    for name, method in vars(double).items():
        if inspect.isfunction(method) and name != "__init__":
            yield name, list(inspect.signature(method).parameters)[1:]


def test_the_tensorrt_double_has_the_real_signatures(tensorrt, model):
    runtime = gpu_doubles.make_runtime(model.graph, np.float32)
    for double in (runtime, *runtime.classes):
        for name, parameters in methods(double):
            pattern = rf"{name}\(self: [\w.]+" + "".join(
                rf", {parameter}: [^,]+" for parameter in parameters
            )
            assert re.search(
                pattern, getattr(getattr(tensorrt.module, double.__name__), name).__doc__
            ), name


def test_the_driver_double_has_the_real_signatures():
    driver = pytest.importorskip("cuda.bindings.driver")
    for name, parameters in methods(gpu_doubles.Driver):
        assert list(inspect.signature(getattr(driver, name)).parameters) == parameters


@pytest.mark.skipif(
    "CATCALLER_PYCUDA_SDIST" not in os.environ, reason="CATCALLER_PYCUDA_SDIST is not set"
)
def test_the_pycuda_double_has_the_names_and_arguments_of_pycudas_source():
    with tarfile.open(os.environ["CATCALLER_PYCUDA_SDIST"]) as archive:
        name = next(name for name in archive.getnames() if name.endswith("wrap_cudadrv.cpp"))
        source = archive.extractfile(name).read().decode()
    for name, thing in vars(gpu_doubles.make_pycuda(0)[1]).items():
        declared = re.search(
            rf'(?:\("|DEF_SIMPLE_FUNCTION\(|DECLARE_EXC\(){name}["),][^;]*', source
        )
        assert declared, name
        members = [
            member
            for member in getattr(thing, "__dict__", ())
            if member[0] != "_" or member == "__int__"
        ]
        for member in members:
            assert re.search(rf'[("]{member}[")]', declared[0]), f"{name}.{member}"
        keywords = re.findall(r'py::args?\("(\w+)"\)', declared[0])
        if inspect.isfunction(thing) and keywords:
            parameters = list(inspect.signature(thing).parameters)
            assert parameters == keywords[: len(parameters)], name
