"""One step of training, and one validation."""

import math
from dataclasses import astuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed

from ...engine.decode.search import posterior_of
from ...engine.models.qualities import Calibration
from ...network import Network
from ..data.sampling import Batch
from .checkpoints import Checkpoint
from .losses import BatchLoss, Teacher
from .optimisers import make_optimisers, mixed_precision, mixed_type, set_rate
from .passes import choose_passes
from .recipe import Recipe
from .validation import measure_accuracy


class Stepper:
    """The network and its optimisers."""

    def __init__(
        self,
        state: Checkpoint,
        recipe: Recipe,
        device: torch.device,
        ranks: int,
        teacher: Teacher | None,
    ) -> None:
        self.recipe, self.device, self.ranks, self._teacher = recipe, device, ranks, teacher
        self.network = Network(recipe.network).to(device)
        self.network.load_state_dict(state.weights)
        if device.type == "cuda" and ranks > 1:
            torch.nn.SyncBatchNorm.convert_sync_batchnorm(self.network)
        mixed = recipe.precision == "mixed"
        scaled = mixed and mixed_type(device) is torch.float16
        # The optimisers multiply gradients together, which would underflow FP16.
        self._mixed_update = mixed_precision(device, mixed and not scaled)
        self._scaler = torch.GradScaler(device.type, enabled=scaled)
        self._passes = choose_passes(self.network, recipe, device, self._scaler)
        self._optimisers = make_optimisers(self.network, recipe)
        self.stateful = [*self._optimisers, self._scaler]
        for part, stored in zip(self.stateful, state.optimisers, strict=False):
            if stored:
                part.load_state_dict(stored)

    def step(self, batch: Batch, rate: float, seconds: float) -> tuple[float, int, float]:
        """Gives the loss, the windows dropped, and `seconds` as all processes agree on it."""
        self.network.zero_grad()
        objective = BatchLoss(batch, self.recipe.network, self._teacher)
        losses = self._passes(batch.signal, objective, 1 / self.recipe.batch)
        own = losses.sum() / self.recipe.batch, (~objective.fits).sum()
        totals = torch.stack([*own, losses.new_tensor(seconds / self.ranks)])
        parameters = list(self.network.parameters())
        if self.ranks > 1:
            # The networks are small, so one exchange after the backward pass is the cheapest.
            shared = [
                totals,
                *(parameter.grad for parameter in parameters if parameter.grad is not None),
            ]
            flat = torch.cat([tensor.flatten() for tensor in shared])
            distributed.all_reduce(flat)
            for tensor, summed in zip(shared, flat.split([t.numel() for t in shared]), strict=True):
                tensor.copy_(summed.view(tensor.shape))
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        loss, dropped, seconds = totals.tolist()
        # Under FP16 an infinite gradient is how the scaler finds its range.
        if not self._scaler.is_enabled() and not norm.isfinite():
            return math.nan, int(dropped), seconds
        for optimiser in self._optimisers:
            set_rate(optimiser, rate)
            with self._mixed_update:
                self._scaler.step(optimiser)
        self._scaler.update()
        return loss, int(dropped), seconds

    @torch.no_grad()
    def validate(self, batch: Batch, state: Checkpoint, calibrate: bool) -> float:
        """Records identity and calibration in `state`, and gives the loss."""
        self.network.eval()
        losses = []

        def posterior(signal: NDArray[np.float32]) -> NDArray[np.float32]:
            part = batch[len(losses) : len(losses) + len(signal)].to(self.device)
            scores = self.network(part.signal)
            losses.extend(BatchLoss(part, self.recipe.network)(scores).tolist())
            return posterior_of(scores.cpu().numpy())

        accuracy = measure_accuracy(posterior, batch.signal.numpy(), state.validation_labels)
        self.network.train()
        state.identity = accuracy.identity
        state.calibration = astuple(accuracy.calibration() if calibrate else Calibration())
        return float(np.mean(losses))
