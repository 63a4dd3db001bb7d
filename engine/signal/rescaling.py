"""Scales reads for one model, with that model's correction for short reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ext.scaling import LONGEST_READ, SHORTEST_READ, Rescaler, measure
from ..errors import ModelError, first_line
from ..models.description import RESCALER, Model
from ..models.signal_rules import MED_MAD, PICOAMPS
from ..reads import Read
from .ont_scaling import by_current, by_quantiles
from .scaling import Scaling

__all__ = ["LONGEST_READ", "SHORTEST_READ", "Scaler", "load_rescaler"]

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
        whole = np.array([(0, len(read.signal))])
        return Scaling.of(self.measure_all(read.signal, whole, [read])[0])

    def measure_all(
        self, signal: NDArray[np.int16], bounds: NDArray[np.int64], reads: Iterable[Read]
    ) -> NDArray[np.float64]:
        """A row of `Scaling`'s fields for each row of `bounds`. Only ONT's models use `reads`."""
        rules = self._rules
        by_tails = rules.scaling != MED_MAD
        found = measure(signal, bounds, by_tails, rules.open_pore, self._rescaler, rules.limit)
        if rules.scaling == PICOAMPS or rules.quantiles:
            for row, read in zip(found, reads, strict=True):
                row[:] = self._as_ont(read, Scaling.of(row))
        return found

    def _as_ont(self, read: Read, own: Scaling) -> Scaling:
        if own.start == own.end:
            return own
        if self._rules.scaling != PICOAMPS and self._rules.quantiles:
            return by_quantiles(read.signal, own, self._rules.quantiles)
        return by_current(read, own, *self._rules.standard)
