"""The CPU path beside Scrappie, and the plain CTC search beside fast-ctc-decode.

Needs `apt-get install scrappie libopenblas0-pthread`, and a machine that is otherwise idle.

    python benchmarks/cpu.py [MODEL]
"""

import os
import subprocess
import sys
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import edlib
import h5py
import numpy as np
from catcaller.engine import Basecaller, Read, open_reads
from catcaller.engine.backends.int8 import usable_instruction_sets
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.description import WEIGHTS, Model
from catcaller.ext.search import search_ctc
from common import CATCALLER, TRAIN, Usage, require_data, show, timed, write_pod5
from fast_ctc_decode import beam_search
from safetensors.numpy import load_file

LEAST_MULTIPLES = {"fast": 5, "hac": 1.6}


def write_single_fast5(folder: Path, reads: list[Read]) -> None:
    """The only format that Scrappie reads."""
    for read in reads:
        assert read.calibration
        with h5py.File(folder / f"{read.read_id}.fast5", "w") as file:
            raw = file.create_group(f"Raw/Reads/Read_{read.read_number}")
            raw["Signal"], raw.attrs["read_id"] = read.signal, np.bytes_(read.read_id)
            channel = file.create_group("UniqueGlobalKey/channel_id").attrs
            channel.update(
                offset=read.calibration[0],
                range=read.calibration[1],
                digitisation=1.0,
                sampling_rate=4000.0,
            )


def multiply_adds_a_sample(model: Model) -> float:
    """Those that the kernel does in integers."""
    weights = load_file(model.path / WEIGHTS)
    matrices = (values for name, values in weights.items() if name.endswith("weight"))
    return sum(values.size for values in matrices if values.ndim > 1) / model.stride


def integer_peak(instruction_set: str, scratch: Path) -> float:
    """Multiply-adds a second of a loop that does nothing else, on an x86 core."""
    instruction, register, products = {
        "avx2": ("vpmaddubsw", "ymm", 32),
        "vnni256": ("%{vex%} vpdpbusd", "ymm", 32),
        "vnni512": ("vpdpbusd", "zmm", 64),
    }[instruction_set]
    steps = [f"{instruction} %%{register}14, %%{register}15, %%{register}{n}" for n in range(12)]
    source = f'int main() {{ for (long i = 1e9; i--;) asm volatile("{";".join(steps)}" :); }}'
    subprocess.run(
        ["cc", "-O2", "-xc", "-", "-o", scratch / "peak"], input=source.encode(), check=True
    )
    return 1e9 * len(steps) * products / timed([scratch / "peak"]).cpu_seconds


def beside_scrappie(
    model: str, instruction_set: str, path: Path, reads: list[Read], scratch: Path
) -> Usage:
    samples = sum(len(read.signal) for read in reads)
    # Scrappie's BLAS picks the best kernels for this CPU, unless it is held to AVX2 like us.
    held = {"OPENBLAS_CORETYPE": "Haswell"} if instruction_set == "avx2" else {}
    scrappie = timed(
        ["scrappie", "raw", "--model", "rgrgr_r94", "--threads", 1, scratch / "fast5"],
        os.environ | {"OPENBLAS_NUM_THREADS": "1"} | held,
    )
    command = [*CATCALLER, "basecall", path, "-m", model, "-t", 1, "--backend", instruction_set]
    ours = min((timed(command) for _ in range(2)), key=lambda usage: usage.cpu_seconds)
    show(f"{instruction_set}: Scrappie", samples / scrappie.cpu_seconds, "samples a CPU-second")
    show("  CATCaller", samples / ours.cpu_seconds, "samples a CPU-second")
    multiple = scrappie.cpu_seconds / ours.cpu_seconds
    show("  CATCaller over Scrappie", multiple, "times", least=LEAST_MULTIPLES.get(model))
    if instruction_set != "sdot":
        rate = multiply_adds_a_sample(find_models(model)[0]) * samples / ours.cpu_seconds
        show(
            "  of the core's integer peak", 100 * rate / integer_peak(instruction_set, scratch), "%"
        )
    return ours


def whole_process(model: str, scratch: Path) -> None:
    path = TRAIN / "klebsiella.pod5"
    reads = list(open_reads(path))
    signal = np.concatenate([read.signal for read in reads])
    (scratch / "fast5").mkdir()
    write_single_fast5(scratch / "fast5", reads)
    one, *_ = [
        beside_scrappie(model, name, path, reads, scratch) for name in usable_instruction_sets()
    ]
    command = [*CATCALLER, "basecall", "-m", model, "-x", "cpu"]
    reference = timed([*command, path, "-t", 1, "--precision", "fp32"])
    show("over --precision fp32", reference.cpu_seconds / one.cpu_seconds, "times")
    show("cores used by -t 1", one.cpu_seconds / one.seconds)
    large = write_pod5(scratch / "large.pod5", [read.signal for read in reads] * 5)
    alone, pair = (timed([*command, large, "-t", threads]) for threads in (1, 2))
    show(f"{5 * len(signal):,} samples", 5 * len(signal) / alone.cpu_seconds, "a CPU-second")
    show("  two threads over one", alone.seconds / pair.seconds, "times", least=1.85)
    short = write_pod5(scratch / "short.pod5", np.array_split(signal, len(signal) // 2700))
    share = one.cpu_seconds / timed([*command, short, "-t", 1]).cpu_seconds
    show("300-base reads against long ones", 100 * share, "%", least=85)
    tiny = write_pod5(scratch / "tiny.pod5", [signal[:20_000]])
    show(
        "a small file, from start to end",
        min(timed([*command, tiny]).seconds for _ in range(3)),
        "s",
        most=1,
    )
    with Basecaller(model, device="cpu", threads=1) as caller:
        times = timeit.repeat(lambda: list(caller.call(signal[9000:13_000])), number=1, repeat=50)
        show("a warm call of 4,000 samples", 1000 * float(np.median(times)), "ms", most=20)
        seconds = timeit.timeit(lambda: list(caller.call(path)), number=1)
        show("the API, warm, against the command", 100 * one.seconds / seconds, "%", least=100)


def ctc_search() -> None:
    """On peaked random frames, about half of them blank, as a trained network's are."""
    random, frames = np.random.default_rng(0), 200_000
    logits = random.normal(0, 2, (frames, 5))
    logits[range(frames), random.integers(1, 5, frames) * (random.random(frames) < 0.45)] += 6
    probabilities = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype(np.float32)
    windows = probabilities.reshape(-1, 2000, 5)
    lengths = np.full(len(windows), 2000, np.int32)
    results = np.empty(windows.shape[:2], np.uint8), np.empty(windows.shape[:2], np.float32)
    for cut in (0.001, 0.1):
        ours, theirs = (
            min(timeit.repeat(search, number=1, repeat=5))
            for search in (
                lambda cut=cut: search_ctc(windows, lengths, 3, cut, *results),
                lambda cut=cut: [beam_search(window, "NACGT", 3, cut) for window in windows],
            )
        )
        show(f"CTC search, width 3, cut {cut}", frames / ours, "frames/s")
        letters = ["".join("NACGT"[base] for base in row[row > 0]) for row in results[0]]
        edits = [
            edlib.align(text, beam_search(window, "NACGT", 3, cut)[0])["editDistance"]
            for text, window in zip(letters, windows, strict=True)
        ]
        show(
            "  bases that differ from fast-ctc-decode's",
            100 * sum(edits) / sum(map(len, letters)),
            "%",
        )
        show("  over fast-ctc-decode", theirs / ours, "times", least=2)


if __name__ == "__main__":
    ctc_search()
    require_data()
    with TemporaryDirectory() as folder:
        whole_process(sys.argv[1] if len(sys.argv) > 1 else "fast", Path(folder))
