"""Re-squiggling against a model."""

import numpy as np
from numpy.typing import NDArray

from ...engine.backends.onnx_cpu import CpuNetwork
from ...engine.decode.search import posterior_of
from ...engine.models.description import SIGNAL_MODEL, Model
from ...engine.models.signal_rules import QUANTILE
from ...engine.signal.scaling import rescaled
from ..simulation.signal_model import SignalModel
from .resquiggle import Resquiggler, model_resquiggler, table_resquiggler

FLOOR = 1e-4
"""No move costs more than this probability, so that a wrong reference base cannot derail a path."""


def resquiggler_for(model: Model) -> Resquiggler:
    """Against the model's signal model if its folder has one, which is several times faster."""
    if (model.path / SIGNAL_MODEL).exists():
        return table_resquiggler(SignalModel.load(model.path / SIGNAL_MODEL))
    network = CpuNetwork(model.graph)
    hop, margin = model.window - model.overlap, model.overlap // model.stride // 2

    def scores_of(signal: NDArray[np.float32]) -> NDArray[np.float32]:
        pieces = []
        for start in range(0, max(len(signal) - model.overlap, 1), hop):
            window = signal[start : start + model.window]
            padded = np.pad(window, (0, -len(window) % model.length_step))
            posterior = posterior_of(network(padded[None]))[0, : len(window) // model.stride]
            is_last = start + model.window >= len(signal)
            pieces.append(
                posterior[
                    margin if start else 0 : None if is_last else hop // model.stride + margin
                ]
            )
        moves = np.concatenate(pieces)
        moves = moves.reshape(len(moves), 5, -1)
        moves /= moves.sum(1, keepdims=True) + 1e-35
        return np.log(np.maximum(moves, FLOOR, out=moves), out=moves).reshape(len(moves), -1)

    def prepare(signal: NDArray[np.float32]) -> NDArray[np.float32]:
        return signal if model.scaling == QUANTILE else rescaled(signal, model.scaling)

    history = model.network["history"] if model.head == "crf" else 0
    return model_resquiggler(scores_of, prepare, model.stride, history)
