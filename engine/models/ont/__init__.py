"""The LSTM-CRF models of Oxford Nanopore's Dorado and Bonito.

The modules that read a configuration or write a graph import large libraries, so they are imported
only when a user brings such a model.
"""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..description import Model
from .layers import Layers, Weights

CONFIG = "config.toml"


@dataclass(frozen=True, kw_only=True)
class OntModel(Model):
    layers: Layers
    config: dict[str, Any] = field(repr=False)
    converted: bool
    """Whether the folder is `export`'s, with one file of weights, or Dorado's."""

    def tensors(self) -> Weights:
        """As Dorado names and orders them."""
        from .config import read_config
        from .encoder import optional_tensors, tensor_shapes
        from .tensors import read_tensors

        listed = read_config(self.config)[1]
        shapes, optional = tensor_shapes(listed), optional_tensors(listed)
        return read_tensors(self.path, shapes, optional, self.converted)

    def weights(self) -> Weights:
        """As `Layers` names and orders them."""
        from .config import read_config
        from .encoder import arrange_weights

        return arrange_weights(read_config(self.config)[1], self.tensors())

    @property
    def graph(self) -> bytes:
        from .graph import lstm_graph

        return lstm_graph(self.layers, self.weights())

    @cached_property
    def sha256(self) -> str:
        """Of the name, the configuration and the numbers, so a converted copy has the same."""
        described = json.dumps([self.name, self.config], sort_keys=True, default=str)
        digest = hashlib.sha256(described.encode())
        for values in self.tensors().values():
            digest.update(values.data)
        return digest.hexdigest()
