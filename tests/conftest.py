import logging
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pytest
import torch
from catcaller.engine import Basecaller, open_reads
from catcaller.engine.call_files import read_calls
from catcaller.engine.model import SIGNAL_MODEL, find_models
from catcaller.training.sequence import encode
from catcaller.training.signal_model import SignalModel
from catcaller.training.simulator import Simulator
from helpers import EXAMPLE

torch.set_num_threads(1)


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
    from dataclasses import replace

    fitted = SignalModel.load(model.path / SIGNAL_MODEL)
    quiet = replace(fitted.spread, level=0.02, noise=0.0, read_noise=0.0, read_speed=0.0)
    even = np.clip(fitted.dwell_quantiles, 0.8, 1.8)
    simulator = Simulator(replace(fitted, spread=quiet, dwell_quantiles=even), torch.device("cpu"))

    def simulate(sequence):
        generator = torch.Generator().manual_seed(len(sequence))
        bases = torch.from_numpy(encode(sequence)).long()[None]
        bounds = torch.nn.functional.pad(simulator.dwells(bases, generator).cumsum(1), (1, 0))
        signal = simulator.signal(bases, bounds[:, :-1], int(bounds[0, -1]), generator)[0]
        return (500 + 70 * signal).numpy().astype(np.int16)

    return simulate
