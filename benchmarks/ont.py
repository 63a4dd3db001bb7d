"""ONT's models: speed beside eager PyTorch and Scrappie, short reads, memory and accuracy.

Needs `apt-get install scrappie libopenblas0-pthread`, and a machine that is otherwise idle.

    python benchmarks/ont.py [speed | small | accuracy]
"""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from accuracy import score
from catcaller.engine import Basecaller, Read, open_reads
from catcaller.engine.backends.int8 import usable_instruction_sets
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.ont import OntModel
from common import (
    CATCALLER,
    DATA,
    REFERENCES,
    TRAIN,
    peak_megabytes,
    require_data,
    show,
    timed,
    write_pod5,
)
from cpu import write_single_fast5

HAC = DATA / "ont-models" / "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
SMALL = DATA / "ont-models" / "dna_r9.4.1_e8.1_fast@v3.4"
TEST_SETS = {"human_4khz": ("human_chr22", 96.9), "zymo_5khz": ("zymo", 95.5)}
SHORT_SAMPLES = 2700
DORADO_WINDOW, DORADO_OVERLAP, TORCH_BATCH, TORCH_SAMPLES = 10_000, 500, 64, 1200


def torch_rate(folder: Path) -> float:
    """Of the network alone, less Dorado's overlap. Short windows keep its pace, and are quick."""
    import torch
    from catcaller.engine.backends.torch_lstm import LstmNetwork

    (model,) = find_models(folder)
    assert isinstance(model, OntModel)
    torch.set_num_threads(1)
    network, signal, seconds = LstmNetwork(model), torch.randn(TORCH_BATCH, TORCH_SAMPLES), []
    with torch.inference_mode():
        for _ in range(3):
            began = time.process_time()
            network(signal)
            seconds.append(time.process_time() - began)
    return signal.numel() / min(seconds) * (1 - DORADO_OVERLAP / DORADO_WINDOW)


def scrappie_rate(scratch: Path) -> float:
    reads = [
        replace(read, signal=read.signal[:50_000]) for read in open_reads(TRAIN / "ecoli.pod5")
    ]
    write_single_fast5(scratch, reads := reads[:16])
    usage = timed(
        ["scrappie", "raw", "--model", "rgrgr_r94", "--threads", 1, scratch],
        os.environ | {"OPENBLAS_NUM_THREADS": "1", "OPENBLAS_CORETYPE": "Haswell"},
    )
    return samples_of(reads) / usage.cpu_seconds


def samples_of(reads: list[Read]) -> int:
    return sum(len(read.signal) for read in reads)


def speed(folder: Path, reads_file: Path, scratch: Path) -> None:
    """The targets are for `hac`."""
    is_hac, reads = folder == HAC, list(open_reads(reads_file))
    scrappie, eager = scrappie_rate(scratch), torch_rate(folder)
    show("Scrappie", scrappie, "samples a CPU-second")
    show(f"{folder.name} in eager FP32 PyTorch", eager, "samples a CPU-second")
    command = [*CATCALLER, "basecall", "-m", folder, "--force-model", "-x", "cpu"]
    rates = []
    for name in usable_instruction_sets():
        usage = timed([*command, reads_file, "-t", 1, "--backend", name])
        rates.append(samples_of(reads) / usage.cpu_seconds)
        show(f"{name}: the whole process", rates[-1], "samples a CPU-second")
        show("  over PyTorch", rates[-1] / eager, "times", least=2.2 if is_hac else None)
        show("  over Scrappie", rates[-1] / scrappie, "times", least=0.55 if is_hac else None)
    # Short reads of unequal lengths, and half as much signal, which flatters neither.
    signal = np.concatenate([read.signal for read in reads])[: samples_of(reads) // 2]
    ends = np.cumsum(np.random.default_rng(0).gamma(4, SHORT_SAMPLES / 4, len(signal) // 1000))
    pieces = np.split(signal, ends[ends < len(signal)].astype(int))
    short = write_pod5(scratch / "short.pod5", pieces)
    rate = len(signal) / timed([*command, short, "-t", 1]).cpu_seconds
    show("short reads against long ones", 100 * rate / rates[0], "%", least=70)
    long = write_pod5(scratch / "long.pod5", np.array_split(signal, 4))
    show("memory on two cores", peak_megabytes([*command, long, "-t", 2]), "MB", most=1000)


def accuracy() -> None:
    with Basecaller(HAC, device="cpu", force_model=True) as caller:
        for name, (reference, least) in TEST_SETS.items():
            calls = list(caller.call(DATA / "r10" / "test" / f"{name}.blow5"))
            found = score(calls, load_aligner(REFERENCES / f"{reference}.fa.gz"))
            show(f"{name}: median identity", found.median_identity, "%", least=least)
            most = 1.5 if name == "human_4khz" else None
            show("  qs away from the truth", abs(found.qscore_offset or 0), most=most)


if __name__ == "__main__":
    require_data()
    for part in sys.argv[1:] or ["speed", "small", "accuracy"]:
        with TemporaryDirectory() as folder:
            if part == "speed":
                speed(HAC, DATA / "r10" / "unlabelled" / "genomic_4khz.pod5", Path(folder))
            elif part == "small":
                speed(SMALL, TRAIN / "klebsiella.pod5", Path(folder))
            else:
                accuracy()
