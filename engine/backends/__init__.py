"""Chooses the devices and the back end, and makes their slots."""

import logging
import re
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import cast

from ..errors import DeviceError, ModelError, UsageError, first_line
from ..models.description import Model
from ..settings import Settings
from .cpu import choose_cpu_path, cpu_slots, with_fused_windows
from .cuda.calls import on_gpu
from .cuda.driver import Gpu, find_driver
from .cuda.stream_slot import VALUES, GpuBackend, open_stream_slot
from .int8 import INSTRUCTION_SETS
from .precision import check_precision
from .self_check import checker
from .slot import OpenSlot, ShrinkingSlot

logger = logging.getLogger(__name__)

GPU_BACKENDS = {"tensorrt": ".tensorrt_gpu", "torch": ".torch_gpu", "onnxruntime": ".onnx_gpu"}
"""In order of preference."""
MAX_BATCH_SAMPLES = 1_400_000
"""Enough to fill the largest GPUs; more would only cost pinned memory."""
MEMORY_SHARE = 0.6


def load_gpu_backend(name: str) -> GpuBackend:
    try:
        backend = cast(GpuBackend, import_module(GPU_BACKENDS[name], __name__))
        backend.load()
        for needed in ("pycuda.driver", "cuda.bindings.driver"):
            import_module(needed)
    except DeviceError:
        raise
    except Exception as error:  # A library that does not fit the driver may raise anything.
        raise DeviceError(f"it cannot be loaded: {first_line(error)}") from error
    return backend


def batch_for_memory(free_bytes: int, model: Model, streams: int, value_bytes: int) -> int:
    """From a generous estimate of a frame's activations. Running out only halves the batch."""
    frame_bytes = value_bytes * model.activations + 9 * model.scores_per_frame
    fitting = int(MEMORY_SHARE * free_bytes / (streams * model.frames * frame_bytes))
    # A power of two, so that a little less free memory does not call for a new engine.
    return 1 << max(min(fitting, MAX_BATCH_SAMPLES // model.window), 1).bit_length() - 1


@dataclass(frozen=True)
class Hardware:
    backend_name: str
    precision: str
    backend: GpuBackend | None = None
    gpus: tuple[Gpu, ...] = ()

    @property
    def fused(self) -> bool:
        return self.backend_name in INSTRUCTION_SETS

    @property
    def gpu_names(self) -> str:
        return "|".join(dict.fromkeys(gpu.name for gpu in self.gpus))

    def __str__(self) -> str:
        devices = ", ".join(map(str, self.gpus)) or "the CPU"
        path = f"the fused {self.backend_name} kernel" if self.fused else self.backend_name
        return f"{devices} with {path} in {self.precision.upper()}"

    def fitted(self, model: Model) -> Model:
        """The model, with the windows that suit this hardware."""
        return with_fused_windows(model) if self.fused else model

    def slots(self, model: Model, settings: Settings) -> tuple[list[OpenSlot], int]:
        """The slots, and the windows in a batch."""
        if self.backend is None:
            return cpu_slots(self.backend_name, self.precision, model, settings)
        free = min(map(_free_bytes, self.gpus))
        value_bytes = VALUES[self.precision].itemsize
        size = settings.batch_size or batch_for_memory(free, model, settings.streams, value_bytes)
        checked, slots = checker(model), []
        for gpu in self.gpus:
            network = self.backend.network(model, gpu, self.precision)
            slots.append(checked(partial(open_stream_slot, model, gpu, self.precision, network)))
        return slots * settings.streams, size


def _free_bytes(gpu: Gpu) -> int:
    with on_gpu(gpu.index) as pycuda:
        return pycuda.mem_get_info()[0]


def _chosen_gpus(device: str, gpus: tuple[Gpu, ...]) -> list[Gpu]:
    if not (count := len(gpus)):
        raise DeviceError(
            "no CUDA GPU is usable; `catcaller doctor` says why, and `-x cpu` needs none"
        )
    if device in ("auto", "cuda", "cuda:all"):
        return list(gpus)
    indices = list(dict.fromkeys(map(int, device.removeprefix("cuda:").split(","))))
    if max(indices) >= count:
        raise DeviceError(f"there is no GPU {max(indices)}: they are numbered 0 to {count - 1}")
    return [gpus[index] for index in indices]


def _on_gpus(name: str, gpus: list[Gpu], settings: Settings, model: Model) -> Hardware:
    """Those on which a slot opens and scores as the CPU does. Only `auto` may leave one out."""
    backend = load_gpu_backend(name)
    precision = "fp16" if settings.precision == "auto" else settings.precision
    check_precision(model, precision)
    failures: dict[Gpu, str] = {}
    for gpu in gpus:
        try:
            slots, size = Hardware(name, precision, backend, (gpu,)).slots(model, settings)
            with closing(ShrinkingSlot(slots[0], size)) as slot:
                slot.open()
        except ModelError:
            raise
        except Exception as error:  # As above.
            failures[gpu] = str(error) if isinstance(error, DeviceError) else first_line(error)
            if settings.device != "auto":
                raise DeviceError(f"on {gpu}, {failures[gpu]}") from error
    if len(failures) == len(gpus):
        raise DeviceError(failures[gpus[0]])
    for gpu, reason in failures.items():
        logger.warning("not using %s with %s: %s", gpu, name, reason)
    return Hardware(name, precision, backend, tuple(gpu for gpu in gpus if gpu not in failures))


def choose_hardware(settings: Settings, model: Model) -> Hardware:
    """Only `auto` for both device and back end may settle for the CPU."""
    device, backend = settings.device, settings.backend
    if not re.fullmatch(r"auto|cpu|cuda(:all|:\d+(,\d+)*)?", device):
        raise UsageError(
            f"'{device}' is no device: use auto, cpu, cuda:all or numbers as in cuda:0,1"
        )
    if backend not in (backends := ("auto", *GPU_BACKENDS, *INSTRUCTION_SETS)):
        raise UsageError(f"'{backend}' is no back end: use {', '.join(backends)}")
    if backend in INSTRUCTION_SETS and settings.precision not in ("auto", "int8"):
        raise UsageError(f"the {backend} back end runs in INT8 only")
    cpu_backend = backend in ("auto", "onnxruntime", *INSTRUCTION_SETS)
    if device == "cpu" and not cpu_backend:
        raise UsageError(f"the {backend} back end needs a GPU")
    may_use_cpu = device in ("auto", "cpu") and cpu_backend
    needs_cpu = backend in INSTRUCTION_SETS or settings.precision == "int8"
    if needs_cpu and not may_use_cpu:
        raise UsageError("INT8 runs on the CPU only")
    wants_cpu = may_use_cpu and (device == "cpu" or needs_cpu or model.precision == "int8")
    present = () if wants_cpu else find_driver().gpus
    if may_use_cpu and not present:
        if settings.streams != Settings.streams:
            logger.warning("streams are for GPUs, so their number has no effect on the CPU")
        return Hardware(*choose_cpu_path(settings, model))
    gpus, hardware, failures = _chosen_gpus(device, present), None, []
    for name in GPU_BACKENDS if backend == "auto" else [backend]:
        try:
            hardware = _on_gpus(name, gpus, settings, model)
            break
        except DeviceError as error:
            failures.append(f"not using {name}: {error}")
    if not (hardware or may_use_cpu):
        raise DeviceError("; ".join(failures))
    for failure in failures:
        logger.log(logging.INFO if hardware else logging.WARNING, "%s", failure)
    if not hardware:
        logger.warning("there is a GPU, but no back end for it; `catcaller doctor` says what to do")
    return hardware or Hardware(*choose_cpu_path(settings, model))
