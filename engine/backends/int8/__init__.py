"""The CPU's default path: the fused INT8 kernel of `ext/fused/`, run from a model's weights."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ....ext import cpu, fused
from ...decode.search import Posterior
from ...errors import ModelError, first_line
from ...models.description import WEIGHTS, Model
from ...models.ont import OntModel
from ...signal.windows import Windows
from .layout import pack_network
from .lstm import fits_kernel, pack_lstm

INSTRUCTION_SETS = ("vnni512", "vnni256", "avx2", "sdot")


def usable_instruction_sets() -> list[str]:
    """Those that this CPU has and this install was built for, the quickest first."""
    return [name for name in cpu.instruction_sets() if find_spec(f"{fused.__name__}.{name}")]


def load_kernel(instruction_set: str) -> Any:
    return import_module(f"{fused.__name__}.{instruction_set}")


def runs_fused(model: Model) -> bool:
    """Whether the network is of the family of `fast` and `hac`, or an LSTM of usual sizes."""
    if isinstance(model, OntModel):
        return fits_kernel(model.layers)
    return model.network.get("stem") == "strided" and bool(model.network.get("span"))


class FusedSlot:
    """Runs windows one by one, on any number of threads at once."""

    def __init__(self, model: Model, instruction_set: str) -> None:
        kernel = load_kernel(instruction_set)
        try:
            packed = pack_network(model.network, load_file(model.path / WEIGHTS), kernel)
            self._network = kernel.Network(packed)
        except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"cannot use {model.path / WEIGHTS}: {first_line(error)}") from error
        self._model = model

    def posterior(self, signal: NDArray[np.float32]) -> Posterior:
        """Of scaled signal, [windows, samples]."""
        return np.stack([self._network.posterior(window) for window in signal])

    def run(self, windows: Windows) -> Iterator[Posterior]:
        for signal in windows.unpadded(self._model):
            yield self._network.posterior(signal)[None]


class LstmSlot:
    """Runs a batch's windows side by side, on any number of threads at once."""

    def __init__(self, model: OntModel, instruction_set: str) -> None:
        kernel = load_kernel(instruction_set)
        self._network = kernel.LstmNetwork(pack_lstm(model.layers, model.weights(), kernel))
        self._model = model

    def posterior(self, signal: NDArray[np.float32]) -> Posterior:
        """Of scaled signal, [windows, samples]."""
        return np.stack(list(self._network.posteriors(list(signal))))

    def run(self, windows: Windows) -> Iterator[Posterior]:
        for posterior in self._network.posteriors(list(windows.unpadded(self._model))):
            yield posterior[None]


def fused_slot(model: Model, instruction_set: str) -> FusedSlot | LstmSlot:
    if isinstance(model, OntModel):
        return LstmSlot(model, instruction_set)
    return FusedSlot(model, instruction_set)
