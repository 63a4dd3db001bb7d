"""Trains a `SignalNetwork` on stretches whose bases are placed to the sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...engine.errors import InputError
from ..data.dataset import Stretch
from ..fit.optimisers import matrix_and_adam, mixed_precision, set_rate
from .network import AHEAD, BEHIND, SignalNetwork
from .signal_model import Floats, Term, sum_terms

WINDOWS, SAMPLES = 48, 258
MAX_PASSES = 20
LEARNING_RATE, WARMUP_STEPS = 0.025, 20
DECAY_A_PASS = 0.8
"""Weights fade over about one pass of the data, or they would learn its reads and not the pore."""


def fit_texture(
    stretches: list[Stretch],
    level: list[Term],
    styles: NDArray[Any],
    steps: int,
    on_progress: Callable[[float], None],
) -> dict[str, Floats]:
    offsets = np.r_[0, np.cumsum([len(stretch.signal) for stretch in stretches])]
    signal = torch.from_numpy(np.concatenate([stretch.signal for stretch in stretches]))
    all_bases = np.concatenate([stretch.bases for stretch in stretches])
    bases, levels = torch.from_numpy(all_bases), torch.from_numpy(sum_terms(level, all_bases))
    starts = torch.from_numpy(
        np.concatenate([s.starts + at for s, at in zip(stretches, offsets, strict=False)])
    )
    # A window lies where each base's context is the stretch's own.
    firsts, lasts = np.array(
        [s.starts.take([BEHIND + 1, len(s.starts) - AHEAD - 2], mode="clip") for s in stretches]
    ).T
    places = np.maximum(lasts - firsts - SAMPLES, 0)
    if not places.any():
        raise InputError("the labelled stretches are too short for a signal model")
    steps_a_pass = max(int(places.sum()) // (WINDOWS * SAMPLES), 40)
    steps = min(steps, MAX_PASSES * steps_a_pass)

    random, mixed = np.random.default_rng(0), mixed_precision(signal.device)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = SignalNetwork(int(styles["run"].max()) + 1)
    optimisers = matrix_and_adam(
        network, ("run.", "head."), DECAY_A_PASS / LEARNING_RATE / steps_a_pass
    )
    for step in range(steps):
        chosen = random.choice(len(stretches), WINDOWS, p=places / places.sum())
        first = offsets[chosen] + firsts[chosen] + random.integers(places[chosen])
        times = torch.from_numpy(first[:, None] + np.arange(SAMPLES))
        base = torch.searchsorted(starts, times, right=True) - 1
        place = base - base[:, :1] + BEHIND + 1
        around = base[:, :1] - BEHIND - 1 + torch.arange(int(place.max()) + AHEAD + 2)
        around = around.clamp(max=len(bases) - 1)
        with mixed:
            encoded = network.encode(bases[around].long(), levels[around], styles[chosen])
            loss = network.loss(encoded, signal[times], place, times - starts[base] + 1.0)
        network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / steps)
        for optimiser in optimisers:
            set_rate(optimiser, rate)
            optimiser.step()
        on_progress(step / steps)
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}
