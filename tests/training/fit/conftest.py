from dataclasses import replace

import numpy as np
import pytest
from catcaller.training.simulation.signal_model import SEQUENCE_ORDER, SignalModel
from catcaller.training.simulation.writing import write_simulated_dataset


@pytest.fixture(scope="session")
def simulated(model, tmp_path_factory):
    """A small R9.4.1 dataset, rich in homopolymers."""
    folder = tmp_path_factory.mktemp("r9") / "data"
    goes_on = np.arange(4**SEQUENCE_ORDER)[None, :, None] % 4**3 == 0b010101 * np.arange(4)
    next_base = ((1 + 2 * goes_on) / (1 + 2 * goes_on).sum(2, keepdims=True)).astype(np.float32)
    shipped = SignalModel.load(model.path / "signal_model.npz")
    rich = replace(shipped, next_base=next_base.repeat(len(shipped.next_base), 0))
    write_simulated_dataset(rich, folder, 100_000)
    return folder
