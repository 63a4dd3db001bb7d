import numpy as np
import pytest
from catcaller.engine.models.description import SIGNAL_MODEL
from catcaller.engine.signal.scaling import rescaled
from catcaller.training.data.resquiggle import resquiggle
from catcaller.training.simulation.signal_model import SignalModel


@pytest.mark.parametrize("fault", ["none", "bases without signal", "signal without bases"])
def test_a_lost_path_is_found_again(model, random, fault):
    table = SignalModel.load(model.path / SIGNAL_MODEL)
    bases, dwells = random.integers(0, 4, 12_000).astype(np.uint8), random.integers(4, 15, 12_000)
    levels = table.levels_of(bases)
    if fault == "bases without signal":
        dwells[3000:4000] = 0
    elif fault == "signal without bases":
        dwells[3000] = 9000
    signal, starts = levels.repeat(dwells), dwells.cumsum() - dwells
    if fault == "signal without bases":
        signal[starts[3000] : starts[3001]] = random.permutation(levels)[:1000].repeat(9)
    signal = rescaled(signal + random.normal(0, 0.12, len(signal)), "quantile")
    timing = resquiggle(signal, bases, table)
    assert (np.diff(timing.starts) >= 0).all()
    for part in (slice(2800), slice(6000, None)):
        assert timing.doubtful[part].mean() < 0.02
        assert np.median(np.abs(timing.starts - starts)[part]) <= 1
    assert np.mean(np.abs(timing.starts - starts)[~timing.doubtful] > 50) < 0.03
