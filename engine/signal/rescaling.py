"""Scales a read for one model, with that model's correction for short reads."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...ext.rescaler import Rescaler
from ..errors import ModelError, first_line
from ..models.description import RESCALER, Model
from ..models.signal_rules import PICOAMPS
from ..reads import Read
from .ont_scaling import by_current, by_quantiles
from .scaling import Scaling, measure_signal, moving_part

SHORTEST_READ, LONGEST_READ = 400, 10_000
"""In samples, after trimming. A longer read's own quantiles are as good as the correction."""
LAYERS = ("patches", "hidden.1", "hidden.3", "clues", "pooled.0", "head")
GRAPH_FIELD, TENSOR_FIELD, NAME_FIELD, VALUES_FIELD = 7, 5, 8, 9
"""From ONNX's schema, whose own package takes too long to import at every start."""


def _fields(message: bytes, number: int) -> list[bytes]:
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def load_rescaler(model: Model) -> Rescaler:
    try:
        (graph,) = _fields(model.rescaler_graph, GRAPH_FIELD)
        tensors = {
            _fields(tensor, NAME_FIELD)[0].decode(): np.frombuffer(
                _fields(tensor, VALUES_FIELD)[0], np.float32
            )
            for tensor in _fields(graph, TENSOR_FIELD)
        }
        # The exporter transposes some weights, and numbers them in order in place of a name.
        transposed = iter([values for name, values in tensors.items() if "MatMul" in name])
        layers = []
        for name in LAYERS:
            bias, weight = tensors[f"{name}.bias"], tensors.get(f"{name}.weight")
            layers.append(
                (next(transposed).reshape(-1, len(bias)).T if weight is None else weight, bias)
            )
        return Rescaler(layers)
    except Exception as error:  # Protobuf's errors share no base with the others.
        raise ModelError(f"cannot load {model.path / RESCALER}: {first_line(error)}") from error


class Scaler:
    def __init__(self, model: Model) -> None:
        self._rules = model.signal
        self._rescaler = load_rescaler(model) if model.rescaler else None

    def measure(self, read: Read) -> Scaling:
        signal = read.signal
        rough = measure_signal(signal, self._rules.scaling, self._rules.open_pore)
        if rough.start == rough.end:
            return rough
        if self._rules.scaling == PICOAMPS:
            return by_current(read, rough, *self._rules.standard)
        if self._rules.quantiles:
            return by_quantiles(signal, rough, self._rules.quantiles)
        if not (self._rescaler and SHORTEST_READ <= rough.end - rough.start <= LONGEST_READ):
            return rough
        # It has never seen a blockage, and a short one would throw it far off.
        if len(dna := moving_part(signal, rough)) < SHORTEST_READ:
            return rough
        shift, log_scale = self._rescaler(dna, rough.shift, rough.scale, self._rules.limit)
        return replace(
            rough, shift=rough.shift + shift * rough.scale, scale=rough.scale * math.exp(log_scale)
        )
