"""What the driver says of itself and its GPUs. Asking takes no package, and no time without one."""

import ctypes
from dataclasses import dataclass

MAJOR, MINOR = 75, 76
"""The numbers of the device attributes that give its compute capability."""


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"cuda:{self.index} ({self.name})"


@dataclass(frozen=True)
class Driver:
    cuda_version: tuple[int, int] = (0, 0)
    """The newest CUDA that it runs."""
    gpus: tuple[Gpu, ...] = ()
    trouble: str = ""
    """Why there are no GPUs."""


def find_driver() -> Driver:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Driver(trouble="NVIDIA's driver is not installed")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(library, function)(ctypes.byref(answer), *arguments)
        return answer.value

    def describe(index: int) -> Gpu:
        device, name = ask("cuDeviceGet", index), ctypes.create_string_buffer(256)
        library.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", which, device) for which in (MAJOR, MINOR))
        return Gpu(index, name.value.decode(), (major, minor))

    major, rest = divmod(ask("cuDriverGetVersion"), 1000)
    if status := library.cuInit(0):
        trouble = f"the driver gives error {status}: check nvidia-smi and CUDA_VISIBLE_DEVICES"
        return Driver((major, rest // 10), (), trouble)
    return Driver((major, rest // 10), tuple(map(describe, range(ask("cuDeviceGetCount")))))
