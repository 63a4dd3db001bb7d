"""Compiles kernels.cu with NVRTC, and launches it on any library's streams and buffers.

Compiling is tested. Loading and launching have not run on a GPU yet.
"""

import ctypes
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from ....ext.search import CODES_PER_NAT
from ...errors import DeviceError, first_line
from ...models.signal_rules import SIGNAL_LIMIT

SOURCE = Path(__file__).with_suffix(".cu")
ELEMENTWISE_THREADS = 256


class Pointer(int):
    """A device address, as opposed to a 32-bit number."""


def definitions(states: int, half: bool) -> list[str]:
    values = {
        "STATES": states,
        "HALF_PRECISION": int(half),
        "CODES_PER_NAT": f"{CODES_PER_NAT:.1f}f",
        "SIGNAL_LIMIT": f"{SIGNAL_LIMIT:.1f}f",
    }
    return [f"-D{name}={value}" for name, value in values.items()]


def _result(returned: tuple[Any, ...], doing: str) -> Any:
    """The bindings return a status, and then any value."""
    status, *values = returned
    if status != 0:
        raise DeviceError(f"CUDA failed while {doing}: {status.name}")
    return values[0] if values else None


@cache
def compile_kernels(states: int, half: bool, capability: tuple[int, int]) -> bytes:
    """Machine code for that GPU, so that the driver need not be as new as NVRTC."""
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        created = nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), b"kernels.cu", 0, [], [])
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"GPUs need `pip install 'cuda-bindings[all]'`: {first_line(error)}"
        ) from error
    program = _result(created, "reading the kernels")
    try:
        options = [
            f"--gpu-architecture=sm_{capability[0]}{capability[1]}",
            *definitions(states, half),
        ]
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), [option.encode() for option in options]
        )
        if status != 0:
            log = bytes(_result(nvrtc.nvrtcGetProgramLogSize(program), "compiling"))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise DeviceError(
                f"NVRTC cannot compile for this GPU: {' '.join(log[:-1].decode().split())}"
            )
        code = bytes(_result(nvrtc.nvrtcGetCUBINSize(program), "compiling"))
        _result(nvrtc.nvrtcGetCUBIN(program, code), "compiling")
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernels:
    """Make it, and use it, with the GPU's primary context current."""

    def __init__(self, scores_per_frame: int, half: bool, capability: tuple[int, int]) -> None:
        self.states = scores_per_frame // 5
        code = compile_kernels(self.states, half, capability)
        self._driver = import_module("cuda.bindings.driver")
        self._module = _result(self._driver.cuModuleLoadData(code), "loading the kernels")

    def launch(self, name: str, windows: int, threads: int, stream: int, *arguments: int) -> None:
        function = _result(
            self._driver.cuModuleGetFunction(self._module, name.encode()), f"finding {name}"
        )
        kinds = tuple(
            ctypes.c_void_p if isinstance(value, Pointer) else ctypes.c_int for value in arguments
        )
        values = tuple(map(int, arguments))
        launched = self._driver.cuLaunchKernel(
            function, windows, 1, 1, threads, 1, 1, 0, stream, (values, kinds), 0
        )
        _result(launched, f"launching {name}")

    def scale_signal(
        self, stream: int, windows: int, samples: int, raw: int, scaling: int, signal: int
    ) -> None:
        pointers = map(Pointer, (raw, scaling, signal))
        self.launch("scale_signal", windows, ELEMENTWISE_THREADS, stream, *pointers, samples)

    def posterior(
        self, stream: int, windows: int, frames: int, scores: int, scratch: int, result: int
    ) -> None:
        if self.states == 1:
            self.launch(
                "exponentiate",
                windows,
                ELEMENTWISE_THREADS,
                stream,
                Pointer(scores),
                Pointer(result),
                frames,
            )
        else:
            self.launch(
                "crf_codes",
                windows,
                self.states,
                stream,
                *map(Pointer, (scores, scratch, result)),
                frames,
            )
