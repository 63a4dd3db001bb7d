"""An LSTM network of `engine/models/ont/` in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..models.ont import OntModel
from ..models.ont.layers import Activation

FUNCTIONS = {"swish": functional.silu, "tanh": torch.tanh, None: lambda values: values}


def _activated(values: Tensor, activation: Activation) -> Tensor:
    values = FUNCTIONS[activation.function](values) * activation.gain
    return values.clamp(activation.low, activation.high)


class LstmNetwork(nn.Module):
    def __init__(self, model: OntModel) -> None:
        super().__init__()
        self.layers = layers = model.layers
        weights = {name: torch.tensor(values) for name, values in model.weights().items()}
        self.convolutions = nn.ModuleList(
            nn.Conv1d(layer.inputs, layer.outputs, layer.taps, layer.stride, layer.taps // 2)
            for layer in layers.convolutions
        )
        self.lstms = nn.ModuleList(nn.LSTM(layers.size, layers.size) for _ in layers.backwards)
        self.head = nn.Linear(layers.size, len(weights["head.bias"]))
        linear = {f"conv{number}": module for number, module in enumerate(self.convolutions)}
        for name, module in (linear | {"head": self.head}).items():
            module.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
        for number, module in enumerate(self.lstms):
            inputs, feedback, bias = (
                weights[f"lstm{number}.{part}"] for part in ("inputs", "feedback", "bias")
            )
            parts = inputs, feedback, bias, torch.zeros_like(bias)
            module.load_state_dict(dict(zip(module.state_dict(), parts, strict=True)))

    def forward(self, signal: Tensor) -> Tensor:
        """From [windows, samples] to [windows, frames, moves]."""
        values = signal[:, None]
        for module, layer in zip(self.convolutions, self.layers.convolutions, strict=True):
            values = _activated(module(values), layer.activation)
        values = values.permute(2, 0, 1)
        for module, backwards in zip(self.lstms, self.layers.backwards, strict=True):
            values = module(values.flip(0))[0].flip(0) if backwards else module(values)[0]
        scores = _activated(self.head(values.transpose(0, 1)), self.layers.head)
        if self.layers.stay_score is None:
            return scores
        return functional.pad(scores, (self.layers.states, 0), value=self.layers.stay_score)
