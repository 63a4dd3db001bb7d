"""The Python half of `check_kernel.sh`.

dump FOLDER                      saves networks, with the installed kernel's posteriors
build FOLDER SETS COMPILER...    compiles these builds into a small copy of the package
run FOLDER SETS [OPTION...]      tests that copy, with nothing but NumPy and pytest
"""

import hashlib
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pytest

PACKING = "engine/backends/int8"
RANDOM_SHAPES = 40
LSTMS = 5


def random_networks():
    import torch
    from catcaller.network import Network

    sys.path.insert(0, "tests")
    random_config = runpy.run_path("tests/engine/backends/test_int8.py")["random_config"]
    for seed in range(RANDOM_SHAPES):
        torch.manual_seed(seed)
        config = random_config(np.random.default_rng(seed))
        weights = {
            name: (values + 0.3 * torch.randn_like(values) * (values.ndim == 1)).numpy()
            for name, values in Network(config).state_dict().items()
        }
        yield f"shape{seed:02}", asdict(config), weights


def shipped_networks():
    from catcaller.engine.models.catalogue import find_models
    from catcaller.engine.models.description import WEIGHTS
    from safetensors.numpy import load_file

    for tier in ("fast", "hac"):
        model = find_models(tier)[0]
        yield tier, dict(model.network), load_file(model.path / WEIGHTS)


def random_lstms():
    from catcaller.engine.models.catalogue import find_models
    from ont_helpers import R9_NAME, write_dorado

    for number, config in enumerate(
        runpy.run_path("tests/engine/backends/test_lstm.py")["CONFIGS"]
    ):
        with TemporaryDirectory() as scratch:
            (model,) = find_models(write_dorado(Path(scratch, R9_NAME), config))
            yield f"lstm{number}", model.layers, model.weights()


def digest(posterior):
    assert np.isfinite(posterior).all()
    return posterior.shape, hashlib.md5(posterior).hexdigest()


def dump(folder):
    from catcaller.engine.backends.int8 import layout, load_kernel, lstm

    kernel, random = load_kernel("avx2"), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, network, weights in (*shipped_networks(), *random_networks()):
        fused = kernel.Network(layout.pack_network(network, weights, kernel))
        step = network["span"] * network["stride"]
        signals = [random.normal(size=steps * step).astype(np.float32) for steps in (1, 2, 5)]
        windows = [(signal, digest(fused.posterior(signal))) for signal in signals]
        (folder / name).write_bytes(pickle.dumps((network, weights, windows)))
    for name, layers, weights in random_lstms():
        fused = kernel.LstmNetwork(lstm.pack_lstm(layers, weights, kernel))
        lengths = [1, 16, 17, *random.integers(1, 20, 30)]
        signals = [random.normal(size=n * layers.stride).astype(np.float32) for n in lengths]
        digests = list(map(digest, fused.posteriors(signals)))
        (folder / name).write_bytes(pickle.dumps((layers, weights, signals, digests)))


def build(folder, sets, *compiler):
    """With the sources and flags of `setup.py`."""
    machine = "aarch64" if sets == "sdot" else "x86_64"
    with mock.patch("platform.machine", lambda: machine), mock.patch("setuptools.setup"):
        extensions = runpy.run_path("setup.py")["extensions"]
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(PACKING, folder / "catcaller" / PACKING)
    (ont := folder / "catcaller/engine/models/ont").mkdir(parents=True)
    (ont / "__init__.py").write_text("OntModel = None\n")
    for name in ("layers.py", "forward.py"):
        shutil.copy(Path("engine/models/ont", name), ont)
    for name in ("test_fused_pieces.py", "check_kernel.py"):
        shutil.copy(Path("tests/ext", name), folder)
    for extension in extensions:
        if extension.name.split(".")[-1] in ("cpu", *sets.split(",")):
            module = folder / f"{extension.name.replace('.', '/')}.so"
            module.parent.mkdir(parents=True, exist_ok=True)
            flags = ["-shared", "-fPIC", "-DNDEBUG", *extension.extra_compile_args, "-g1"]
            subprocess.run([*compiler, *flags, *extension.sources, "-o", module], check=True)


def run(folder, sets, *options):
    """SETS are all the builds that this CPU should be found to run, in order, or `none`."""
    sys.path.insert(0, str(folder))
    # Only the slot needs the rest of the engine, and its heavy libraries.
    source = (folder / "catcaller" / PACKING / "__init__.py").read_text()
    for name in re.findall(r"^from \.{3}(\w\S*) import", source, re.MULTILINE):
        if name != "models.ont":
            sys.modules[f"catcaller.engine.{name}"] = mock.MagicMock()
    sys.modules["safetensors"] = sys.modules["safetensors.numpy"] = mock.MagicMock()
    from catcaller.engine.backends import int8

    assert Path(int8.cpu.__file__).is_relative_to(folder), "the installed package is in the way"
    found = ",".join(int8.usable_instruction_sets()) or "none"
    print("This CPU runs:", found, flush=True)
    assert found == sets
    if found != "none":
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        os.chdir(folder)
        files = ["test_fused_pieces.py", "check_kernel.py"]
        Path("pytest.ini").touch()  # Keeps out the project's settings and fixtures.
        sys.exit(pytest.main(["-q", "--capture=sys", "--assert=plain", *files, *options]))


@pytest.mark.parametrize("name", ["fast", "hac", *(f"shape{n:02}" for n in range(RANDOM_SHAPES))])
def test_a_network_gives_the_saved_bits(name):
    from catcaller.engine.backends.int8 import layout, load_kernel, usable_instruction_sets

    network, weights, windows = pickle.loads(Path("../networks", name).read_bytes())
    for kernel in map(load_kernel, usable_instruction_sets()):
        fused = kernel.Network(layout.pack_network(network, weights, kernel))
        for signal, expected in windows:
            assert digest(fused.posterior(signal)) == expected, (kernel.__name__, len(signal))


@pytest.mark.parametrize("name", [f"lstm{n}" for n in range(LSTMS)])
def test_an_lstm_gives_the_saved_bits(name):
    from catcaller.engine.backends.int8 import load_kernel, lstm, usable_instruction_sets

    layers, weights, signals, expected = pickle.loads(Path("../networks", name).read_bytes())
    for kernel in map(load_kernel, usable_instruction_sets()):
        fused = kernel.LstmNetwork(lstm.pack_lstm(layers, weights, kernel))
        for count in (len(signals), 16, 1):
            assert list(map(digest, fused.posteriors(signals[:count]))) == expected[:count]


if __name__ == "__main__":
    command, folder, *arguments = sys.argv[1:]
    {"dump": dump, "build": build, "run": run}[command](Path(folder).resolve(), *arguments)
