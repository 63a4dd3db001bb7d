"""Optimisers for weight matrices. Each takes all matrices of one shape at once: one by one, they
would cost a network this small a good part of each step."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import matrix_norm
from torch.optim import Optimizer

MOMENTUM = 0.95
SOAP_MEMORY, SOAP_REFRESH_STEPS = 0.99, 20
SOAP_EARLY_STEPS = 10
"""At first the covariances change too much for their axes to be kept."""


class MatrixOptimiser(Optimizer, ABC):
    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @abstractmethod
    def _updates(self, gradients: Tensor, average: Tensor, state: dict[str, Any]) -> Tensor:
        """[matrices, rows, columns], with rows about 1 long, so that one rate suits all kinds."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters = group["params"]
            gradients = torch.stack([parameter.grad.flatten(1) for parameter in parameters])
            state = self.state[parameters[0]]
            average = state.setdefault("average", torch.zeros_like(gradients))
            updates = self._updates(gradients, average.lerp_(gradients, 1 - MOMENTUM), state)
            for parameter, update in zip(parameters, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=group["lr"])


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps bring each matrix's singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class Muon(MatrixOptimiser):
    """As `torch.optim.Muon`, which is slower and refuses convolutions."""

    def _updates(self, gradients: Tensor, average: Tensor, state: dict[str, Any]) -> Tensor:
        _, rows, columns = gradients.shape
        updates = _orthogonalise(gradients.lerp(average, MOMENTUM))
        return updates.float() * max(1, rows / columns) ** 0.5


def _track_axes(gradients: Tensor, state: dict[str, Any]) -> None:
    """Keeps the eigenvectors of the rows' covariance, and those of the columns'."""
    steps = state["steps"]
    for side, rows in enumerate((gradients, gradients.mT)):
        product = (rows @ rows.mT).float()
        covariance = state.setdefault(f"covariance{side}", product).lerp_(product, 1 - SOAP_MEMORY)
        if steps >= SOAP_EARLY_STEPS and steps % SOAP_REFRESH_STEPS:
            continue
        with torch.autocast(rows.device.type, enabled=False):
            axes = torch.linalg.eigh(covariance).eigenvectors
            if steps:
                # Each new axis inherits the variance of the old ones that it lies along.
                shares, variance = (axes.mT @ state[f"axes{side}"]).square(), state["variance"]
                state["variance"] = variance @ shares.mT if side else shares @ variance
        state[f"axes{side}"] = axes


class Soap(MatrixOptimiser):
    """SOAP (Vyas et al., 2024): Adam, along the axes in which gradients are uncorrelated."""

    def _updates(self, gradients: Tensor, average: Tensor, state: dict[str, Any]) -> Tensor:
        if "steps" not in state:
            state.update(steps=0, variance=torch.zeros_like(gradients))
        _track_axes(gradients, state)
        state["steps"] += 1
        left, right = state["axes0"], state["axes1"]
        gradients, average = (left.mT @ torch.stack([gradients, average]) @ right).float()
        deviation = state["variance"].lerp_(gradients.square(), 1 - SOAP_MEMORY).sqrt()
        updates = (left @ (average / (deviation + 1e-12)) @ right.mT).float()
        return updates * (updates.shape[1] ** 0.5 / (matrix_norm(updates, keepdim=True) + 1e-12))
