import logging
import os
from dataclasses import replace
from itertools import product

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
import torch
from catcaller.analysis.call_files import read_calls
from catcaller.analysis.sequence import decode, encode
from catcaller.engine import Basecaller, open_reads
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.description import SIGNAL_MODEL
from catcaller.training.simulation.signal_model import (
    QUANTILES,
    SignalModel,
    Spread,
    TabledTexture,
    Term,
)
from catcaller.training.simulation.simulators import make_simulator
from helpers import EXAMPLE, TINY, in_process, random_dna

torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The bundle takes minutes to build, so it goes first and the other tests run beside it."""
    items.sort(key=lambda item: item.path.name != "test_packaging.py")


@pytest.fixture(autouse=True)
def logging_as_in_a_host_program():
    """Commands that run in this process would otherwise leave their handler behind."""
    yield
    logger = logging.getLogger("catcaller")
    logger.handlers[1:], logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def model():
    return find_models("fast")[0]


@pytest.fixture(scope="session")
def caller():
    with Basecaller(device="cpu", threads=2) as basecaller:
        yield basecaller


@pytest.fixture(scope="session")
def example_reads():
    return list(open_reads(EXAMPLE))


@pytest.fixture(scope="session")
def truths():
    return {record.name: record.sequence for record in read_calls(EXAMPLE / "truth.fasta")}


@pytest.fixture(scope="session")
def long_signal(example_reads):
    return np.concatenate([read.signal for read in example_reads])


@pytest.fixture(scope="session")
def signal_of(model):
    """Raw signal for a sequence, clean enough that the shipped model calls it well."""
    quiet = Spread(level=0.02, noise=0.0, read_noise=0.0, read_speed=0.0)
    noise, dwell = ([Term(0, np.full(4, np.log(value), np.float32))] for value in (0.13, 9.5))
    texture = TabledTexture(noise, dwell, np.linspace(0.7, 1.4, QUANTILES, dtype=np.float32), quiet)
    fitted = SignalModel.load(model.path / SIGNAL_MODEL)
    simulator = make_simulator(replace(fitted, texture=texture), torch.device("cpu"))

    def simulate(sequence):
        generator = torch.Generator().manual_seed(len(sequence))
        (signal,) = simulator.signals([torch.from_numpy(encode(sequence)).long()], generator)
        return (500 + 70 * signal).numpy().astype(np.int16)

    return simulate


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A pore that no model knows, with a genome, reads of it, and a dataset."""
    folder, random = tmp_path_factory.mktemp("lab"), np.random.default_rng(0)
    levels = {kmer: 90 + 12 * kmer[1] + 3.5 * kmer[0] for kmer in product(range(4), repeat=3)}
    rows = (f"{decode(np.array(kmer))}\t{level}\n" for kmer, level in levels.items())
    (folder / "pore.tsv").write_text("kmer\tlevel\n" + "".join(rows))
    (folder / "genome.fa").write_text(f">genome\n{random_dna(random, 40_000)}\n")
    table, genome = ("--pore-table", folder / "pore.tsv"), ("--reference", folder / "genome.fa")
    in_process(
        "simulate",
        *table,
        "--chemistry",
        "x1:4000:300",
        *genome,
        "-n",
        30,
        "--length",
        2000,
        "-o",
        folder / "reads",
    )
    for name, *extra in (["data"], ["compact", "--compact"]):
        in_process(
            "prepare",
            folder / "reads",
            *genome,
            *table,
            "--calls",
            folder / "reads/truth.fasta",
            *extra,
            "-o",
            folder / name,
        )
    (folder / "tiny.toml").write_text(TINY)
    return folder
