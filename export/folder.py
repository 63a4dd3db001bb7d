"""Writes a model folder, and keeps it only if it scores as PyTorch does."""

import logging
import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import tomli_w
import torch
from numpy.typing import NDArray
from safetensors.torch import save

from ..engine.backends.int8 import FusedSlot, runs_fused, usable_instruction_sets
from ..engine.backends.onnx_cpu import CpuNetwork, CpuSlot
from ..engine.backends.precision import to_fp16
from ..engine.backends.self_check import MAX_DISTANCE, distance_between, probe_windows
from ..engine.decode.search import Posterior, posterior_of
from ..engine.errors import ModelError, UsageError
from ..engine.models.description import (
    CARD,
    DESCRIPTION,
    FORMAT_VERSION,
    GRAPH,
    NAME_PATTERN,
    RESCALER,
    SIGNAL_MODEL,
    WEIGHTS,
    Model,
)
from ..engine.support.files import building_folder
from ..network import Network
from ..training.fit.homopolymer_fit import FEWEST_RUNS, fit_run_lengths
from ..training.fit.validation import measure_accuracy
from . import Exported
from .card import model_card
from .graph import to_onnx
from .sources import Source

logger = logging.getLogger(__name__)

WINDOW_FRAMES, OVERLAP_FRAMES = 768, 48
CONSENSUS_PATHS, CONSENSUS_PARAMETERS = 64, 1_000_000
"""Beside a network of this size, the consensus of that many paths takes little of the time."""
TOLERANCES = {"fp32": 1e-3, "fp16": 0.03}
"""On the mean total variation between a frame's posteriors."""
FP32_SCORE_TOLERANCE = 0.01


def _parameters(network: Network) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _description(source: Source, name: str, tier: str, precision: str) -> str:
    config = source.network.config
    # Attention over a whole window learns its positions, so that window's length is fixed.
    frames = (
        -(-WINDOW_FRAMES // config.span) * config.span if config.span else source.trained_frames
    )
    costly = config.head == "crf" and _parameters(source.network) >= CONSENSUS_PARAMETERS
    return tomli_w.dumps(
        {
            "format_version": FORMAT_VERSION,
            "name": name,
            "tier": tier,
            "precision": precision,
            "head": config.head,
            "scaling": source.scaling,
            "rescaler": RESCALER in source.pore_files,
            "consensus": CONSENSUS_PATHS if costly else 0,
            "stride": config.stride,
            "window": frames * config.stride,
            "overlap": min(OVERLAP_FRAMES, frames // 2) * config.stride,
            "length_step": config.length_step if config.span else frames * config.stride,
            "scores_per_frame": config.scores_per_frame,
            "chemistry": source.suitability.to_dict(),
            "calibration": asdict(source.calibration),
            **({"homopolymers": asdict(source.run_lengths)} if source.run_lengths else {}),
            "network": asdict(config),
            "training": source.training,
        }
    )


def check_parity(model: Model, network: Network, signal: NDArray[np.float32] | None) -> float:
    """At other batch sizes and lengths than the graph was traced with."""
    exported = CpuNetwork(model.graph)
    probe = probe_windows(model, 3).scaled()
    distances = []
    for windows in (
        probe,
        probe[:1, : model.length_step],
        *([] if signal is None else [signal[:5]]),
    ):
        with torch.no_grad():
            expected = network(torch.from_numpy(windows)).numpy()
        scores = exported(np.ascontiguousarray(windows))
        if scores.shape != expected.shape or not np.isfinite(scores).all():
            raise ModelError("the exported graph's scores are not finite, or of the wrong shape")
        distances.append(distance_between(posterior_of(scores), posterior_of(expected)))
        too_far = (
            model.precision == "fp32" and np.abs(scores - expected).max() > FP32_SCORE_TOLERANCE
        )
        if too_far or distances[-1] > TOLERANCES[model.precision]:
            raise ModelError(
                f"the exported graph's scores differ from PyTorch's (by {distances[-1]:.3g})"
            )
    return max(distances)


def check_kernel(model: Model, network: Network) -> FusedSlot | None:
    """The model on the fused kernel, if a CPU will run it there."""
    if not (runs_fused(model) and (usable := usable_instruction_sets())):
        return None
    slot, signal = FusedSlot(model, usable[0]), probe_windows(model, 1).scaled()
    with torch.no_grad():
        expected = posterior_of(network(torch.from_numpy(signal)).numpy())
    distance = distance_between(slot.posterior(signal), expected)
    if distance <= MAX_DISTANCE:
        logger.info("the fused INT8 kernel is within %.1e of PyTorch", distance)
        return slot
    logger.warning("INT8 is %.2f from PyTorch, so CPUs will run this model's graph", distance)
    return None


def _with_run_lengths(
    source: Source, posterior: Callable[[NDArray[np.float32]], Posterior], model: Model
) -> Source:
    assert source.around_runs
    if fitted := fit_run_lengths(posterior, source.around_runs, model):
        logger.info("fitted the lengths of homopolymers to %d runs", len(source.around_runs[1]))
    elif not source.run_lengths:
        logger.warning(
            "long homopolymers will tend to be called short: mending that needs %d of them in real "
            "reads (see --dataset), and a network that finds most of them",
            FEWEST_RUNS,
        )
    return replace(source, run_lengths=fitted or source.run_lengths)


def export_model(
    source: Source,
    output: Path,
    precision: str = "fp32",
    name: str | None = None,
    tier: str = "custom",
) -> Exported:
    stem = re.sub(r"[^a-z0-9_.]", "_", output.resolve().name.lower().split("@")[0])
    chemistry = (
        f"{source.suitability.molecule}_{(source.suitability.pore or 'unknown').replace('-', '_')}"
    )
    name = name or f"{chemistry}_catcaller_{stem}@v1.0.0"
    if not re.fullmatch(NAME_PATTERN, name):
        raise UsageError(
            "a model's name looks like my_model@v1.0.0, in lower case and without hyphens"
        )
    network = source.network
    with building_folder(output) as folder:
        graphs = {"fp32": to_onnx(network, source.trained_frames * network.config.stride)}
        if precision == "fp16":
            graphs[precision] = to_fp16(graphs["fp32"])
        (folder / GRAPH).write_bytes(graphs[precision])
        (folder / WEIGHTS).write_bytes(
            save({key: value.contiguous() for key, value in network.state_dict().items()})
        )
        # Not by the names that a checkpoint gives, which could lead anywhere.
        for file in source.pore_files.keys() & {SIGNAL_MODEL, RESCALER}:
            (folder / file).write_bytes(source.pore_files[file])
        (folder / DESCRIPTION).write_text(_description(source, name, tier, precision), "utf-8")
        model = Model.load(folder)
        distance = check_parity(model, network, source.signal)
        paths = {kind: CpuSlot(model, graph).posterior for kind, graph in graphs.items()}
        if fused := check_kernel(model, network):
            paths["int8"] = fused.posterior
        if source.around_runs and model.head == "crf":
            source = _with_run_lengths(source, [*paths.values()][-1], model)
            (folder / DESCRIPTION).write_text(_description(source, name, tier, precision), "utf-8")
            model = Model.load(folder)
        identities = {
            kind: measure_accuracy(posterior, source.signal, source.labels).identity
            for kind, posterior in paths.items()
            if source.signal is not None
        }
        (folder / CARD).write_text(model_card(model, _parameters(network), identities), "utf-8")
    return Exported(name, distance, identities)
