"""Draws signal from a signal model, in tensor operations that run on any device."""

import torch

from .base import Simulator
from .learned import LearnedSimulator
from .signal_model import SignalModel, TabledTexture
from .tabled import TabledSimulator


def make_simulator(model: SignalModel, device: torch.device) -> Simulator:
    if isinstance(model.texture, TabledTexture):
        return TabledSimulator(model, model.texture, device)
    return LearnedSimulator(model, model.texture, device)
