"""What can be exported: a run, a checkpoint, a model folder, or the authors' checkpoint."""

import argparse
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..engine.backends.torch_network import build_network, load_network
from ..engine.models.catalogue import find_models
from ..engine.models.chemistry import Suitability
from ..engine.models.homopolymers import RunLengths
from ..engine.models.qualities import Calibration
from ..engine.models.signal_rules import MED_MAD
from ..network import Network, NetworkConfig
from ..training.fit.checkpoints import LATEST, Checkpoint, load_tensors
from ..training.fit.homopolymer_fit import Windows
from .published import convert_published

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    network: Network
    suitability: Suitability
    scaling: str
    calibration: Calibration
    trained_frames: int
    training: dict[str, Any]
    """Facts for the description and the card."""
    signal: NDArray[np.float32] | None = None
    labels: list[str] = field(default_factory=list)
    """Validation windows and their sequences, where the source has them."""
    pore_files: dict[str, bytes] = field(default_factory=dict)
    folder: Path | None = None
    around_runs: Windows | None = None
    run_lengths: RunLengths | None = None
    """The rule that holds unless a new one can be fitted to the windows `around_runs`."""


def _from_checkpoint(state: Checkpoint) -> Source:
    recipe = state.recipe
    training = {
        "window_frames": recipe["window_frames"],
        "steps": state.step,
        "batch": recipe["batch"],
        "minutes": round(state.seconds / 60, 1),
        "device": state.device,
        "started_from": state.started_from,
        "validation_identity": round(state.identity, 2),
        "credits": recipe["credits"],
        "sources": state.sources,
    }
    # Earlier versions fitted a calibration even where all the data were simulated.
    is_real = any(source["samples"] for source in state.sources)
    calibration = Calibration(*state.calibration) if is_real else Calibration()
    if calibration == Calibration():
        logger.warning("qualities are not calibrated: that needs real reads held out of training")
    return Source(
        build_network(NetworkConfig.from_dict(recipe["network"]), state.weights),
        Suitability.from_dict(state.chemistry),
        state.scaling,
        calibration,
        recipe["window_frames"],
        training,
        state.validation_signal.numpy(),
        state.validation_labels,
        state.pore_files,
        around_runs=(state.homopolymer_signal.numpy(), state.homopolymer_labels),
    )


def load_source(name: str | Path) -> Source:
    path = Path(name) / LATEST if (Path(name) / LATEST).is_file() else Path(name)
    if not path.is_file():
        model = find_models(name)[0]
        frames = model.training["window_frames"]
        network = load_network(model)
        return Source(
            network,
            model.suitability,
            model.scaling,
            model.calibration,
            frames,
            model.training,
            pore_files=model.pore_files(),
            folder=model.path,
            run_lengths=model.run_lengths,
        )
    with torch.serialization.safe_globals([argparse.Namespace]):
        stored = load_tensors(path)
    if "model" not in stored:
        return _from_checkpoint(Checkpoint.from_dict(stored, path))
    training = {
        "window_frames": 512,
        "started_from": "the checkpoint published with the CATCaller paper",
    }
    chemistry = Suitability("dna", "r9.4.1", 450, (4000.0,))
    return Source(
        convert_published(stored["model"]), chemistry, MED_MAD, Calibration(), 512, training
    )
