"""The optimisers and their schedules."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from ..network import Network
from .recipe import Recipe

PAPER_WARMUP_STEPS = 10_000
ADAM_SHARE = 0.4
"""AdamW's learning rate beside Muon's."""


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five quintic Newton-Schulz steps bring each matrix's singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


class BatchedMuon(Optimizer):
    """Muon on all matrices of one shape at once. `torch.optim.Muon` takes them one by one,
    which costs a network this small a good part of each step, and refuses convolutions."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters, momentum = group["params"], group["momentum"]
            gradients = torch.stack([parameter.grad.flatten(1) for parameter in parameters])
            average = self.state[parameters[0]].setdefault("average", torch.zeros_like(gradients))
            updates = _orthogonalise(
                gradients.lerp(average.lerp_(gradients, 1 - momentum), momentum)
            )
            rate = group["lr"] * max(1, updates.shape[1] / updates.shape[2]) ** 0.5
            for parameter, update in zip(parameters, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=rate)


def make_muon(network: nn.Module, outer: tuple[str, ...], weight_decay: float) -> list[Optimizer]:
    """Muon for the weight matrices, but for those of the `outer` layers, and AdamW for the rest."""
    hidden, rest = [], []
    for name, parameter in network.named_parameters():
        inner = "weight" in name and not name.startswith(outer)
        (hidden if inner and parameter.ndim > 1 else rest).append(parameter)
    group = {"params": rest, "share": ADAM_SHARE}
    return [
        BatchedMuon(hidden, 0.0, weight_decay),
        AdamW([group], betas=(0.9, 0.98), weight_decay=0.005, fused=True),
    ]


def make_optimisers(network: Network, recipe: Recipe) -> list[Optimizer]:
    if recipe.optimiser == "adam":
        return [Adam(network.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True)]
    return make_muon(network, ("head.", "stem.0."), recipe.weight_decay)


def set_rate(optimiser: Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate * group.get("share", 1.0)


def mixed_type(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that `device` is fast in, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    half = mixed_type(device) if wanted else None
    return torch.autocast(device.type, half, enabled=half is not None)


def learning_rate(recipe: Recipe, width: int, step: int, progress: float) -> float:
    """For the 1-based `step`, when the fraction `progress` of the budget is spent."""
    if recipe.schedule == "paper":
        return width**-0.5 * min(step**-0.5, step * PAPER_WARMUP_STEPS**-1.5)
    decay = min(1.0, 0.01 + (1 - progress) / recipe.decay_fraction)
    return recipe.learning_rate * min(step / recipe.warmup_steps, decay)
