"""Chooses the devices and the back end, and makes their slots."""

import ctypes
import logging
import re
from dataclasses import dataclass
from importlib import import_module

from ..errors import DeviceError, UsageError, first_line
from ..models.description import Model
from ..settings import Settings
from .cpu import choose_cpu_path, cpu_slots, with_fused_windows
from .int8 import INSTRUCTION_SETS
from .precision import check_precision
from .self_check import checked
from .slot import Gpu, GpuBackend, OpenSlot

logger = logging.getLogger(__name__)

GPU_BACKENDS = {"tensorrt": ".tensorrt_gpu", "torch": ".torch_gpu", "onnxruntime": ".onnx_gpu"}
"""In order of preference."""
MAX_BATCH_SAMPLES = 1_400_000
"""Enough to fill the largest GPUs; more would only cost pinned memory."""
MEMORY_SHARE = 0.6


def count_gpus() -> int:
    """Asks the driver, which takes no heavy import and answers at once where there is none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def load_gpu_backend(name: str) -> GpuBackend:
    try:
        return import_module(GPU_BACKENDS[name], __name__).Backend()
    except (ImportError, OSError) as error:
        raise DeviceError(f"the {name} back end cannot be loaded: {first_line(error)}") from error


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
        devices = ", ".join(f"cuda:{gpu.index} ({gpu.name})" for gpu in self.gpus) or "the CPU"
        path = f"the fused {self.backend_name} kernel" if self.fused else self.backend_name
        return f"{devices} with {path} in {self.precision.upper()}"

    def fitted(self, model: Model) -> Model:
        """The model, with the windows that suit this hardware."""
        return with_fused_windows(model) if self.fused else model

    def slots(self, model: Model, settings: Settings) -> tuple[list[OpenSlot], int]:
        """The slots, and the windows in a batch."""
        if self.backend is None:
            return cpu_slots(self.backend_name, self.precision, model, settings)
        free = min(self.backend.describe(gpu.index).free_bytes for gpu in self.gpus)
        value_bytes = 2 if self.precision == "fp16" else 4
        size = settings.batch_size or batch_for_memory(free, model, settings.streams, value_bytes)
        openers = [self.backend.opener(model, gpu, self.precision) for gpu in self.gpus]
        return [checked(opener, model) for opener in openers] * settings.streams, size


def _gpu_indices(device: str, count: int) -> list[int]:
    if not count:
        raise DeviceError(
            "no CUDA GPU is usable; `catcaller doctor` says why, and `-x cpu` needs none"
        )
    if device in ("auto", "cuda", "cuda:all"):
        return list(range(count))
    indices = list(dict.fromkeys(map(int, device.removeprefix("cuda:").split(","))))
    if max(indices) >= count:
        raise DeviceError(f"there is no GPU {max(indices)}: they are numbered 0 to {count - 1}")
    return indices


def _on_gpus(name: str, indices: list[int], settings: Settings, model: Model) -> Hardware:
    backend = load_gpu_backend(name)
    gpus, failure = [], None
    for index in indices:
        try:
            gpus.append(backend.describe(index))
        except DeviceError as error:
            if settings.device != "auto":
                raise
            logger.warning("not using GPU %d with %s: %s", index, name, failure := error)
    if failure and not gpus:
        raise failure
    precision = "fp16" if settings.precision == "auto" else settings.precision
    check_precision(model, precision)
    return Hardware(name, precision, backend, tuple(gpus))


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
    if may_use_cpu and (
        device == "cpu" or needs_cpu or model.precision == "int8" or not count_gpus()
    ):
        return Hardware(*choose_cpu_path(settings, model))
    indices = _gpu_indices(device, count_gpus())
    failures = []
    for name in GPU_BACKENDS if backend == "auto" else [backend]:
        try:
            return _on_gpus(name, indices, settings, model)
        except DeviceError as error:
            failures.append(str(error))
    if not may_use_cpu:
        raise DeviceError("; ".join(failures))
    logger.warning("there is a GPU, but no back end for it; `catcaller doctor` says how to get one")
    return Hardware(*choose_cpu_path(settings, model))
