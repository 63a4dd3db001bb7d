"""Holds each GPU back end to its targets: `catcaller doctor --benchmark` for every preset, with
identity on real reads, eager PyTorch as a baseline, and an H100's ceilings.

    python benchmarks/gpu.py

It needs the `train` extra. Without a GPU it rehearses on the CPU, and counts the kernels of each
TensorRT-RTX engine. Its GPU branches have not run yet.
"""

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from catcaller.analysis.benchmark import READS, Benchmark, rate
from catcaller.analysis.call_files import Record
from catcaller.analysis.evaluation import evaluate
from catcaller.engine import Basecaller, DeviceError, open_reads
from catcaller.engine.backends import GPU_BACKENDS, tensorrt_engines
from catcaller.engine.backends.cuda.driver import find_driver
from catcaller.engine.backends.gpu_graph import gpu_graph
from catcaller.engine.backends.onnx_cpu import CpuSlot
from catcaller.engine.backends.torch_network import load_network
from catcaller.engine.decode.search import PIECE_WINDOWS, beam_search
from catcaller.engine.decode.sparse import FRAME, best_moves
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.models.catalogue import shipped_models
from catcaller.engine.models.description import Model
from catcaller.engine.signal.scaling import rescaled
from catcaller.export.folder import export_model
from catcaller.export.sources import load_source
from catcaller.network import PRESETS, Network
from catcaller.network.convolution import ConvolutionBranch, plain_convolution
from common import DATA, EXAMPLE, REFERENCES, TEST_SETS, show
from torch.utils.flop_counter import FlopCounterMode

GPUS = len(find_driver().gpus)
SECONDS = 4 if GPUS else 0.5
TARGET_MILLIONS = {"fast": 400, "hac": 200}
# An H100 SXM: dense FP16 operations and memory bytes a second, and PCIe 5 bytes a second each way.
H100_FLOPS, H100_MEMORY, H100_BUS = 989e12, 3.35e12, 64e9
ONLY_MOVES = r"__myl_(Resh|Tran|Slic|Conc|Move|Cast|Repl|Gath)+_myl\w+"
"""TensorRT names a kernel that it generates after the operations in it."""


def models(scratch: Path) -> Iterator[tuple[str, Model, bool]]:
    """Each preset, and whether its weights are trained."""
    for preset, config in PRESETS.items():
        if trained := [model for model in shipped_models() if model.tier == preset]:
            yield preset, trained[0], True
        else:
            source = replace(
                load_source("fast"),
                network=Network(config),
                trained_frames=512,
                training={"window_frames": 512},
            )
            export_model(source, scratch / preset)
            yield preset, Model.load(scratch / preset), False


def show_ceilings(model: Model) -> None:
    """Memory assumes that each product's FP16 result is written once and read once."""
    network, values = load_network(model), []
    for module in network.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.register_forward_hook(
                lambda _module, _input, output: values.append(output.numel())
            )
    # Query, key and value use their layers' weights, but do not call them.
    values.append(len(network.blocks) * 3 * model.frames * network.config.width // 2)
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, model.window))
    useful = model.window - model.overlap
    download = model.frames * (
        FRAME.itemsize if model.head == "crf" else 4 * model.scores_per_frame
    )
    costs = {
        "FLOPs": (counter.get_total_flops(), H100_FLOPS),
        "memory bytes": (4 * sum(values), H100_MEMORY),
        "bytes downloaded": (download, H100_BUS),
    }
    for name, (cost, peak) in costs.items():
        show(
            f"  H100 ceiling from {cost / useful:,.0f} {name} a sample",
            peak * useful / cost / 1e6,
            "million samples/s",
        )


def show_kernels(model: Model, scratch: Path) -> None:
    """From the layers that the builder logs, less those that only reckon shapes."""
    lines: list[str] = []
    handler, logger = logging.Handler(), tensorrt_engines.logger
    handler.emit = lambda record: lines.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    graph, _ = gpu_graph(model, "fp16")
    tensorrt_engines.load_tensorrt().build(graph, model.window, 256, scratch / "timings")
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)
    layers = re.findall(r"(?m)^Name: (.*?), LayerType: (\w+)", "\n".join(lines))
    kernels = [name for name, kind in layers if kind not in ("reshape", "cast", "shape_call")]
    moves = sum(bool(re.fullmatch(ONLY_MOVES, name)) for name in kernels)
    label = f"  TensorRT's kernels that only move data ({moves} of {len(kernels)})"
    show(label, 100 * moves / len(kernels), "%", most=15 if model.tier == "hac" else None)


def show_search(model: Model) -> None:
    """On one core, over a GPU's form of the posteriors, repeated until no cache holds them."""
    signal = np.concatenate([read.signal for read in open_reads(READS)])
    scaled = rescaled(signal, model.scaling)[: PIECE_WINDOWS * model.window]
    posterior = CpuSlot(model, model.graph).posterior(scaled.reshape(-1, model.window))
    piece, frames = best_moves(posterior), np.full(len(posterior), model.frames, np.int32)
    for paths in dict.fromkeys((0, model.consensus)):
        pieces = [piece.copy() for _ in range(2 if paths else 50)]
        began = time.thread_time()
        for each in pieces:
            beam_search(each, frames, paths=paths, run_lengths=model.run_lengths)
        millions = len(pieces) * len(scaled) / (time.thread_time() - began) / 1e6
        label = f"  the search, with a consensus of {paths}"
        show(label, millions, "million samples a CPU-second", least=None if paths else 70)


@torch.no_grad()
def eager_baseline(model: Model) -> float:
    network = load_network(model)
    for module in network.modules():
        if isinstance(module, ConvolutionBranch):
            module.convolve = plain_convolution
    place = (
        (torch.device("cuda"), torch.float16)
        if torch.cuda.is_available()
        else (torch.device("cpu"), torch.float32)
    )
    signal = torch.randn(128 if torch.cuda.is_available() else 2, model.window).to(*place)
    network.to(*place)
    samples = len(signal) * (model.window - model.overlap)
    millions = rate(lambda: network(signal)[0, 0, 0].item(), samples, SECONDS) / 1e6
    show(
        f"  eager PyTorch, plain unfold, {place[0]} {place[1]}, network alone",
        millions,
        "million samples/s",
    )
    return millions


def median_identity(model: Model, **options: Any) -> float:
    real = DATA.is_dir() and GPUS
    reference = REFERENCES / "ecoli.fa.gz" if real else EXAMPLE.with_name("truth.fasta")
    with Basecaller(model.path, split=False, **options) as caller:
        calls = caller.call(TEST_SETS["ecoli"] if real else READS)
        records = (Record(call.read_id, call.sequence) for call in calls)
        return evaluate(records, load_aligner(reference)).median_identity


def setups() -> Iterator[dict[str, Any]]:
    if not GPUS:
        yield {"device": "cpu"}
    for backend in GPU_BACKENDS:
        for device in ("cuda:0", "cuda:all")[:GPUS]:
            yield {"backend": backend, "device": device}


def main(scratch: Path) -> None:
    benchmark = Benchmark(scratch, SECONDS)
    for preset, model, trained in models(scratch):
        print(f"{preset}{'' if trained else ' (RANDOM WEIGHTS, which decode at another speed)'}")
        show_ceilings(model)
        if find_spec("tensorrt_rtx") and not find_spec("tensorrt"):
            show_kernels(model, scratch)
        if trained:
            show_search(model)
        baseline = eager_baseline(model)
        if not (trained or GPUS):
            continue
        on_cpu = median_identity(model, device="cpu", precision="fp32") if trained else 0
        for options in setups():
            try:
                result = benchmark.measure(model.path, **options)
                away = abs(median_identity(model, **options) - on_cpu) if trained else None
            except DeviceError as error:
                print(f"  {options}: cannot run: {error}")
                continue
            print(f"  {result.hardware}")
            if away is not None:
                most = 0.1 if GPUS else None
                show("    median identity away from the CPU's in FP32", away, "points", most=most)
            show("    network alone", result.slots_alone / 1e6, "million samples/s")
            millions, least = result.end_to_end / 1e6, TARGET_MILLIONS.get(preset)
            show("    POD5 to BAM", millions, "million samples/s", least=least if GPUS else None)
            least = 2 if GPUS and preset == "paper" else None
            show("    over eager PyTorch", millions / baseline, "times", least=least)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
