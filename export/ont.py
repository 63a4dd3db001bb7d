"""Converts a Dorado or Bonito folder to a model folder. Only Bonito's weights need PyTorch."""

import logging
import re
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import tomli_w
from safetensors.numpy import save

from ..engine.backends.cpu import check_fused
from ..engine.backends.int8 import runs_fused, usable_instruction_sets
from ..engine.backends.onnx_cpu import CpuSlot
from ..engine.backends.precision import to_fp16
from ..engine.errors import ModelError, first_line
from ..engine.models.description import (
    CARD,
    DESCRIPTION,
    FORMAT_VERSION,
    GRAPH,
    WEIGHTS,
    Model,
)
from ..engine.models.ont import CONFIG, OntModel
from ..engine.models.ont.config import Conv, Layer, read_config
from ..engine.models.ont.encoder import arrange_weights, numbered, optional_tensors, tensor_shapes
from ..engine.models.ont.folder import describe, is_bonito, name_of, named_path, read_table
from ..engine.models.ont.graph import lstm_graph
from ..engine.models.ont.layers import Weights
from ..engine.models.ont.tensors import check_tensor
from ..engine.support.files import building_folder
from . import Exported

logger = logging.getLogger(__name__)

NORM_PARTS, NORM_EPSILON = ("gain", "shift", "mean", "variance"), 1e-5


def _latest_weights(folder: Path) -> Path:
    found = (re.fullmatch(r"weights_(\d+)\.tar", path.name) for path in folder.iterdir())
    if not (names := {int(match[1]): match[0] for match in found if match}):
        raise ModelError(f"{folder} has no weights_N.tar")
    return folder / names[max(names)]


def _matched(stored: list[np.ndarray], listed: list[Layer]) -> Weights:
    """Names differ between Bonito's versions, so tensors of one shape are taken in their order."""
    by_shape = defaultdict(deque)
    for values in stored:
        by_shape[values.shape].append(values)
    shapes, wanted = tensor_shapes(listed), {}
    for number, layer in numbered(listed):
        wanted |= {name: shape for name, shape in shapes.items() if name.startswith(f"{number}.")}
        if isinstance(layer, Conv) and layer.norm:
            if not layer.bias:
                del wanted[f"{number}.conv.bias"]
            wanted |= {f"{number}.{part}": (layer.size,) for part in NORM_PARTS}
    if len(stored) < len(wanted):
        optional = optional_tensors(listed)
        wanted = {name: shape for name, shape in wanted.items() if name not in optional}
    if sorted(wanted.values()) != sorted(values.shape for values in stored):
        raise ValueError(f"its tensors are not those that {CONFIG} describes")
    return {name: by_shape[shape].popleft() for name, shape in wanted.items()}


def _fold_norms(tensors: Weights, listed: list[Layer]) -> None:
    for number, layer in numbered(listed):
        if isinstance(layer, Conv) and layer.norm:
            gain, shift, mean, variance = (tensors.pop(f"{number}.{part}") for part in NORM_PARTS)
            gain = np.divide(gain, np.sqrt(variance + NORM_EPSILON), dtype=np.float32)
            weight, bias = f"{number}.conv.weight", f"{number}.conv.bias"
            tensors[weight] = tensors[weight] * gain[:, None, None]
            tensors[bias] = (tensors.get(bias, 0) - mean) * gain + shift


def bonito_tensors(folder: Path, listed: list[Layer]) -> Weights:
    """As Dorado would store them."""
    import torch

    path = _latest_weights(folder)
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        # Those without a shape are the norms' counts of batches.
        stored = [values.detach().float().numpy() for values in state.values() if values.ndim]
        tensors = _matched(stored, listed)
        _fold_norms(tensors, listed)
        for values in tensors.values():
            check_tensor(values, values.shape)
    except Exception as error:  # A damaged archive raises errors of many kinds.
        raise ModelError(f"cannot use {path}: {first_line(error)}") from error
    return tensors


def _card(model: OntModel, origin: str, parameters: int) -> str:
    layers = model.layers
    return (
        f"# {model.name}\n\n| | |\n| --- | --- |\n| For | {model.suitability} |\n"
        f"| Network | {len(layers.backwards)} LSTMs of size {layers.size}, stride {layers.stride}, "
        f"CRF head with a history of {layers.history}, {parameters:,} parameters |\n"
        f"| Converted from | {origin} |\n\n"
        f"CATCaller runs `{WEIGHTS}`. `{GRAPH}` is the same network, for other programs.\n\n"
        "Converting a model does not change its licence. Oxford Nanopore Technologies licenses its "
        "models for research only.\n"
    )


def export_ont(source: Path | OntModel, output: Path, precision: str, name: str | None) -> Exported:
    """`source` is a folder with a `CONFIG`, or a model that was converted before."""
    if isinstance(source, OntModel):
        model = describe(source.path, name or source.name, source.config, converted=True)
    else:
        path = named_path(source)
        model = describe(path, name or name_of(path), read_table(path / CONFIG))
    listed, bonito = read_config(model.config)[1], is_bonito(model.path)
    tensors = bonito_tensors(model.path, listed) if bonito else model.tensors()
    graph = lstm_graph(model.layers, arrange_weights(listed, tensors))
    table = {"format_version": FORMAT_VERSION, "name": model.name}
    with building_folder(output) as folder:
        contiguous = {key: np.ascontiguousarray(values) for key, values in tensors.items()}
        (folder / WEIGHTS).write_bytes(save(contiguous))
        (folder / GRAPH).write_bytes(to_fp16(graph) if precision == "fp16" else graph)
        (folder / DESCRIPTION).write_text(tomli_w.dumps(table | {"ont": model.config}), "utf-8")
        converted = Model.load(folder)
        assert isinstance(converted, OntModel)
        CpuSlot(converted, (folder / GRAPH).read_bytes())  # Which checks that it loads and runs.
        if runs_fused(converted) and (usable := usable_instruction_sets()):
            try:
                distance = check_fused(converted, usable[0])
                logger.info("the fused INT8 kernel is within %.1e of FP32", distance)
            except ModelError:
                logger.warning("INT8 is too far from FP32, so CPUs will run the graph")
        origin = "a Bonito training folder" if bonito else "a Dorado model"
        parameters = sum(values.size for values in tensors.values())
        (folder / CARD).write_text(_card(converted, origin, parameters), "utf-8")
    return Exported(model.name)
