"""Checkpoints: what a run needs to resume, and what `export` needs to check its work."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...engine.errors import ModelError, first_line
from ...engine.models.signal_rules import MED_MAD
from ...engine.support.files import building_file

FORMAT_VERSION = 4
LATEST = "checkpoint.pt"


@dataclass
class Checkpoint:
    """Plain values and tensors only, so that loading one runs no code."""

    recipe: dict[str, Any]
    chemistry: dict[str, Any]
    sources: list[dict[str, Any]]
    weights: dict[str, Tensor]
    started_from: str = ""
    scaling: str = MED_MAD
    pore_files: dict[str, bytes] = field(default_factory=dict)
    """By name: those of the starting model, for the exported one to keep."""
    device: str = ""
    optimisers: list[dict[str, Any]] = field(default_factory=list)
    step: int = 0
    seconds: float = 0.0
    dropped_windows: int = 0
    identity: float = 0.0
    calibration: tuple[float, float] = (1.0, 0.0)
    validation_signal: Tensor = field(default_factory=lambda: torch.empty(0))
    validation_labels: list[str] = field(default_factory=list)
    homopolymer_signal: Tensor = field(default_factory=lambda: torch.empty(0))
    homopolymer_labels: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        with building_file(path) as draft, draft.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, file)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        return cls.from_dict(load_tensors(path), path)

    @classmethod
    def from_dict(cls, stored: dict[str, Any], path: Path) -> "Checkpoint":
        if "format_version" not in stored:
            raise ModelError(f"{path} is not a CATCaller checkpoint")
        if stored.pop("format_version") > FORMAT_VERSION:
            raise ModelError(f"{path} was made by a newer CATCaller: upgrade to open it")
        return cls(**stored)


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        return dict(torch.load(path, "cpu", weights_only=True))
    except (
        OSError,
        RuntimeError,
        EOFError,
        TypeError,
        KeyError,
        IndexError,
        ValueError,
        pickle.UnpicklingError,
    ) as error:
        raise ModelError(f"cannot read the checkpoint {path}: {first_line(error)}") from error
