"""Checks every GPU back end that is installed against the CPU, and times it.

    python benchmarks/gpu.py [--quick]

It needs the `train` extra, but no data: it uses real reads if it finds them, and else simulated
ones. `--quick` tries few settings on little input. With no GPU it rehearses on the CPU. Its GPU
branches have not run yet.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier, Lock
from typing import Any

import edlib
import numpy as np
import torch
from catcaller.analysis.call_files import Record
from catcaller.analysis.evaluation import evaluate
from catcaller.engine import Basecaller, DeviceError, Job, Read, open_reads
from catcaller.engine.backends import GPU_BACKENDS
from catcaller.engine.backends.cuda.driver import find_driver
from catcaller.engine.backends.self_check import probe_windows
from catcaller.engine.backends.torch_network import load_network
from catcaller.engine.calls import Call
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.models.catalogue import shipped_models
from catcaller.engine.models.description import Model
from catcaller.engine.readers import find_parts
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from catcaller.export.folder import export_model
from catcaller.export.sources import load_source
from catcaller.network import PRESETS, Network
from catcaller.network.convolution import ConvolutionBranch, plain_convolution
from common import DATA, EXAMPLE, REFERENCES, TEST_SETS, show, write_pod5
from torch.utils.flop_counter import FlopCounterMode

QUICK = "--quick" in sys.argv
GPUS = len(find_driver().gpus)
INPUT_SAMPLES = (100_000_000 if QUICK else 1_000_000_000) if GPUS else 200_000
TARGET_MILLIONS = {"fast": 400, "hac": 200}
# An H100 SXM: dense FP16 operations and memory bytes a second, and PCIe 5 bytes a second each way.
H100_FLOPS, H100_MEMORY, H100_BUS = 989e12, 3.35e12, 64e9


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
    download = model.frames * model.scores_per_frame * (1 if model.head == "crf" else 4)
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


def rate(run: Callable[[], object], samples: int) -> float:
    run()
    began, runs = time.perf_counter(), 0
    while time.perf_counter() - began < 1:
        run()
        runs += 1
    return runs * samples / (time.perf_counter() - began) / 1e6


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
    millions = rate(
        lambda: network(signal)[0, 0, 0].item(), len(signal) * (model.window - model.overlap)
    )
    show(
        f"  eager PyTorch, plain unfold, {place[0]} {place[1]}, network alone",
        millions,
        "million samples/s",
    )
    return millions


def slots_alone(caller: Basecaller, model: Model) -> float:
    """Upload, network, CRF passes and download, without the search."""
    openers, size = caller.hardware.slots(model, caller.settings)
    windows, opening = probe_windows(model, size), Lock()
    ready = Barrier(len(openers))

    def drive(open_slot: Any) -> float:
        with ExitStack() as stack:
            try:
                with opening:
                    slot = stack.enter_context(open_slot(size))
            except BaseException:
                ready.abort()
                raise
            ready.wait()
            return rate(lambda: list(slot.run(windows)), size * (model.window - model.overlap))

    with ThreadPoolExecutor(len(openers)) as pool:
        return sum(pool.map(drive, openers))


def end_to_end(caller: Basecaller, path: Path) -> float:
    with open(os.devnull, "wb") as sink:  # noqa: PTH123
        began = time.perf_counter()
        counts, _ = call_to_stream(caller, find_parts(path), sink, Job(), Hooks(), compress=True)
        return counts.samples / (time.perf_counter() - began) / 1e6


def compare(calls: list[Call], expected: list[Call], reference: Path, trained: bool) -> None:
    pairs = list(zip(calls, expected, strict=True))
    edits = sum(edlib.align(call.sequence, other.sequence)["editDistance"] for call, other in pairs)
    show(
        "    bases that differ from the CPU's",
        100 * edits / max(sum(len(other.sequence) for _, other in pairs), 1),
        "%",
    )
    if trained:
        aligner = load_aligner(reference)
        ours, cpu = (
            evaluate((Record(c.read_id, c.sequence) for c in each), aligner).median_identity
            for each in (calls, expected)
        )
        show("    median identity away from the CPU's", abs(ours - cpu), "points", most=0.1)


def setups() -> Iterator[dict[str, Any]]:
    if not GPUS:
        yield {"device": "cpu"}
    for backend in GPU_BACKENDS if GPUS else ():
        if not QUICK:
            yield {"backend": backend, "device": "cuda:0", "streams": 1}
        yield {"backend": backend, "device": "cuda:0"}
        if GPUS > 1:
            yield {"backend": backend, "device": "cuda:all"}


def main(scratch: Path) -> None:
    real = DATA.is_dir() and GPUS
    reads: list[Read] = list(open_reads(TEST_SETS["ecoli"] if real else EXAMPLE))
    reference = REFERENCES / "ecoli.fa.gz" if real else EXAMPLE.with_name("truth.fasta")
    signal = np.concatenate([read.signal for read in reads])
    starts = np.random.default_rng(0).integers(len(signal) - 45_000, size=INPUT_SAMPLES // 45_000)
    path = write_pod5(scratch / "reads.pod5", (signal[start : start + 45_000] for start in starts))
    for preset, model, trained in models(scratch):
        print(f"{preset}{'' if trained else ' (RANDOM WEIGHTS, which decode at another speed)'}")
        show_ceilings(model)
        baseline = eager_baseline(model)
        with Basecaller(model.path, device="cpu", split=False) as cpu:
            expected = list(cpu.call(reads))
        for options in setups():
            try:
                with Basecaller(model.path, split=False, **options) as caller:
                    print(
                        f"  {caller.hardware}"
                        + f", {caller.settings.streams} streams each" * bool(GPUS)
                    )
                    compare(list(caller.call(reads)), expected, reference, trained)
                    millions = end_to_end(caller, path)
                show("    network alone", slots_alone(caller, model), "million samples/s")
                show(
                    "    POD5 to BAM",
                    millions,
                    "million samples/s",
                    least=TARGET_MILLIONS.get(preset) if GPUS else None,
                )
                show(
                    "    over eager PyTorch",
                    millions / baseline,
                    "times",
                    least=2 if GPUS and preset == "paper" else None,
                )
            except DeviceError as error:
                print(f"  {options}: cannot run: {error}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
