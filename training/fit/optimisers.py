"""The optimisers and their schedules."""

import torch
from torch import nn
from torch.optim import Adam, AdamW, Optimizer

from ...network import Network
from .matrix_optimisers import MatrixOptimiser, Muon, Soap
from .recipe import Recipe

PAPER_WARMUP_STEPS = 10_000
ADAM_SHARE = 0.4
"""AdamW's learning rate beside the matrices'."""


def matrix_and_adam(
    network: nn.Module,
    outer: tuple[str, ...],
    weight_decay: float,
    kind: type[MatrixOptimiser] = Muon,
) -> list[Optimizer]:
    """`kind` for the weight matrices, but for the `outer` layers', and AdamW for the rest."""
    hidden, rest = [], []
    for name, parameter in network.named_parameters():
        inner = "weight" in name and not name.startswith(outer)
        (hidden if inner and parameter.ndim > 1 else rest).append(parameter)
    group = {"params": rest, "share": ADAM_SHARE}
    return [
        kind(hidden, 0.0, weight_decay),
        AdamW([group], betas=(0.9, 0.98), weight_decay=0.005, fused=True),
    ]


def make_optimisers(network: Network, recipe: Recipe) -> list[Optimizer]:
    if recipe.optimiser == "adam":
        return [Adam(network.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True)]
    kind = Soap if recipe.optimiser == "soap" else Muon
    return matrix_and_adam(network, ("head.", "stem.0."), recipe.weight_decay, kind)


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
    decay = min(1.0, recipe.final_share + (1 - progress) / recipe.decay_fraction)
    return recipe.learning_rate * min(step / recipe.warmup_steps, decay)
