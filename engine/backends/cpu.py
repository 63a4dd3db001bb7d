"""Chooses between the fused kernel and ONNX Runtime on the CPU, and makes their slots."""

import logging
from contextlib import nullcontext
from dataclasses import replace

from ..decode.search import posterior_of
from ..errors import DeviceError, ModelError
from ..models.catalogue import SHIPPED, find_models
from ..models.description import WEIGHTS, Model
from ..models.ont import OntModel
from ..models.ont.forward import scores_of
from ..settings import Settings
from .int8 import INSTRUCTION_SETS, LstmSlot, fused_slot, runs_fused, usable_instruction_sets
from .onnx_cpu import BATCH_WINDOWS, CpuSlot
from .precision import check_precision, graph_in
from .self_check import MAX_DISTANCE, distance_between, probe_windows
from .slot import OpenSlot

logger = logging.getLogger(__name__)

FUSED_WINDOW_FACTOR = 4
"""The kernel's speed does not depend on a window's length, and longer ones overlap less."""
LSTM_BATCH_WINDOWS = 48
"""Enough to fill 16 lanes, even if most are a third as long as the longest."""
LSTM_PROBE_FRAMES = 128


def check_fused(model: Model, instruction_set: str) -> float:
    """How far the kernel's posteriors are from FP32's, if they are near enough."""
    signal = probe_windows(model, 1).scaled()
    if isinstance(model, OntModel):
        signal = signal[:, : LSTM_PROBE_FRAMES * model.stride]
        expected = posterior_of(scores_of(model.layers, model.weights(), signal[0])[None])
    else:
        expected = CpuSlot(model, model.graph).posterior(signal)
    posterior = fused_slot(model, instruction_set).posterior(signal)
    distance = distance_between(posterior, expected) if posterior.shape == expected.shape else 1
    if not distance <= MAX_DISTANCE:
        weights = model.path if isinstance(model, OntModel) else model.path / WEIGHTS
        raise ModelError(f"in INT8, {weights} does not score as its graph does")
    return distance


def _instruction_set(settings: Settings, models: list[Model]) -> str:
    usable = usable_instruction_sets()
    if others := [model.name for model in models if not runs_fused(model)]:
        raise DeviceError(f"the fused INT8 kernel does not run the network of {others[0]}")
    if not usable:
        raise DeviceError("the fused INT8 kernel needs a CPU with AVX2, or Arm's dot product")
    name = usable[0] if settings.backend == "auto" else settings.backend
    if name not in usable:
        raise DeviceError(f"the {name} kernel cannot run here: use {' or '.join(usable)}")
    for model in models:
        if not model.path.is_relative_to(SHIPPED):
            check_fused(model, name)
    return name


def choose_cpu_path(settings: Settings, model: Model) -> tuple[str, str]:
    """The back end and the precision, for `model` and for any that `settings` give after it."""
    models = [model, *find_models(settings.model)[1:]]
    backend, precision = settings.backend, settings.precision
    for each in models:
        if isinstance(each, OntModel):
            each.tensors()  # No other back end would get round damage to these.
    if backend != "onnxruntime" and precision in ("auto", "int8"):
        try:
            return _instruction_set(settings, models), "int8"
        except (DeviceError, ModelError) as error:
            if backend != "auto" or precision not in ("auto", model.precision):
                raise
            level = logging.WARNING if isinstance(error, ModelError) else logging.INFO
            logger.log(level, "%s, so ONNX Runtime runs the model", error)
    precision = model.precision if precision == "auto" else precision
    for each in models:
        check_precision(each, precision)
    return "onnxruntime", precision


def with_fused_windows(model: Model) -> Model:
    if isinstance(model, OntModel):
        return model
    return replace(model, window=FUSED_WINDOW_FACTOR * model.window)


def cpu_slots(
    backend: str, precision: str, model: Model, settings: Settings
) -> tuple[list[OpenSlot], int]:
    """One for each core, and the windows in a batch."""
    slot = (
        fused_slot(model, backend)
        if backend in INSTRUCTION_SETS
        else CpuSlot(model, graph_in(model, precision))
    )
    size = LSTM_BATCH_WINDOWS if isinstance(slot, LstmSlot) else BATCH_WINDOWS
    return [lambda _: nullcontext(slot)] * settings.cores, settings.batch_size or size
