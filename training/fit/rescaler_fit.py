"""Teaches a `Rescaler` to scale a piece of a long read as the whole read was."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ...engine.errors import InputError
from ...engine.models.chemistry import Suitability
from ...engine.signal.rescaling import LONGEST_READ, SHORTEST_READ
from ...engine.signal.scaling import measure_signal
from ...network import NetworkConfig
from ...network.rescaler import Rescaler
from ..data.corpus import CPU, Corpus
from ..data.sampling import Augmentation
from .optimisers import matrix_and_adam, set_rate
from .recipe import Recipe

STEPS, READS_A_STEP, STOCK_READS = 4000, 32, 3000
LEARNING_RATE = 0.02
STEPS_A_UNIT = 80
"""About as fine as a sequencer's own."""


def fit_rescaler(
    datasets: Sequence[Path], config: NetworkConfig, suitability: Suitability, scaling: str
) -> Rescaler:
    augmentation = Augmentation(speed=0.04, scale=0, shift=0, drift=0, noise=0.035)
    frames = -(-LONGEST_READ // config.stride)
    corpus = Corpus(datasets, Recipe(config, window_frames=frames, augmentation=augmentation))
    if corpus.scaling != scaling:
        raise InputError(f"the model is scaled by {scaling}, and the data by {corpus.scaling}")
    if not suitability.covers(corpus.suitability):
        raise InputError(f"the model is for {suitability}, and the data is {corpus.suitability}")
    stock = corpus.training_sampler(CPU).batch(STOCK_READS, seed=0).signal
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        rescaler = Rescaler()
    optimisers = matrix_and_adam(rescaler, ("clues.", "head."), weight_decay=0.01)
    random = np.random.default_rng(0)
    for step in range(STEPS):
        samples = int(SHORTEST_READ * (LONGEST_READ / SHORTEST_READ) ** random.random())
        first = random.integers(LONGEST_READ - samples + 1)
        wanted = stock[random.integers(len(stock), size=READS_A_STEP), first : first + samples]
        raw = (wanted * STEPS_A_UNIT).round().short().numpy()
        alone = torch.from_numpy(np.stack([measure_signal(r, scaling).apply(r) for r in raw]))
        shift, log_scale = rescaler(alone).split(1, 1)
        errors = ((alone - shift) / log_scale.exp() - wanted).square().mean(1)
        rescaler.zero_grad()
        # By the root, or the pieces that are all stall would outweigh the rest.
        (errors + 1e-3).sqrt().mean().backward()
        for optimiser in optimisers:
            set_rate(optimiser, LEARNING_RATE * (1 - step / STEPS))
            optimiser.step()
    return rescaler
