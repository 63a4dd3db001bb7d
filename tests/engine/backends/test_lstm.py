"""The fused LSTM: near the graph, and blind to a window's place among the lanes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catcaller.engine import Basecaller, DeviceError
from catcaller.engine.backends.int8 import load_kernel, usable_instruction_sets
from catcaller.engine.backends.int8.lstm import pack_lstm
from catcaller.engine.backends.onnx_cpu import CpuSlot
from catcaller.engine.backends.self_check import distance_between
from catcaller.engine.models.catalogue import find_models
from ont_helpers import R9_NAME, fixed_config, serial_config, write_dorado

SETS = usable_instruction_sets()
pytestmark = pytest.mark.skipif(not SETS, reason="this CPU cannot run the fused kernel")
CONFIGS = [
    fixed_config(size=20, stride=3, winlen=7),
    serial_config(size=96, history=4),
    serial_config(last="swish", clamps=True, bottleneck=8, blank=0.5),
    serial_config(size=4, history=5),
    serial_config(blank=None),
]


def fused(model, name):
    kernel = load_kernel(name)
    return kernel.LstmNetwork(pack_lstm(model.layers, model.weights(), kernel))


@pytest.mark.parametrize("config", CONFIGS)
def test_a_window_scores_as_in_the_graph_wherever_it_lies(tmp_path, config, random):
    (model,) = find_models(write_dorado(tmp_path / R9_NAME, config))
    lengths = [1, 16, 17, 40, *random.integers(1, 41, 36)]
    signals = [random.normal(size=n * model.stride).astype(np.float32) for n in lengths]
    network, graph = fused(model, SETS[0]), CpuSlot(model, model.graph)
    alone = [next(network.posteriors([signal])) for signal in signals]
    for signal, posterior in zip(signals[:4], alone, strict=False):
        assert distance_between(posterior[None], graph.posterior(signal[None])) < 0.05

    def together(name, seed):
        chosen = np.random.default_rng(seed).permutation(40)[: (40, 33, 19, 5)[seed]]
        given = fused(model, name).posteriors([signals[number] for number in chosen])
        return all(np.array_equal(alone[n], each) for n, each in zip(chosen, given, strict=True))

    with ThreadPoolExecutor(2) as pool:
        assert all(all(pool.map(together, [name] * 4, range(4))) for name in SETS)


def test_lanes_are_full_and_a_window_keeps_its_order(random):
    for _ in range(100):
        lengths = random.integers(1, 30, random.integers(1, 70)).tolist()
        places, owners = load_kernel(SETS[0]).place_windows(lengths)
        assert len(owners) < max(16 * max(lengths), sum(lengths)) + 16
        assert np.bincount(owners)[: len(lengths)].tolist() == lengths
        assert all((np.diff(own // 16) > 0).all() for own in places)


def test_calls_do_not_depend_on_batches_or_threads(tmp_path, example_reads):
    folder, calls = write_dorado(tmp_path / R9_NAME, fixed_config()), []
    for options in ({"threads": 1}, {"threads": 2, "batch_size": 3}):
        with Basecaller(folder, device="cpu", force_model=True, **options) as caller:
            assert caller.hardware.fused
            calls.append([(c.sequence, c.qualities) for c in caller.call(example_reads[:4])])
    assert calls[0] == calls[1]
    assert all(sequence for sequence, _ in calls[0])


def test_a_size_that_the_kernel_lacks_runs_as_a_graph(tmp_path, example_reads):
    folder = write_dorado(tmp_path / R9_NAME, fixed_config(size=10))
    for models in (folder, f"fast,{folder}"):
        with Basecaller(models, device="cpu", threads=1) as caller:
            assert not caller.hardware.fused
            assert next(caller.call(example_reads[0])).sequence
    with pytest.raises(DeviceError, match="does not run the network"):
        Basecaller(folder, precision="int8")
