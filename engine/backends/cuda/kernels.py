"""Compiles kernels.cu with NVRTC, and launches it on any library's streams and buffers.

Loading and launching have run only on a stand-in for the driver, never on a GPU.
"""

import ctypes
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from ....ext.search import CODES_PER_NAT, EVEN_CODE, KEPT_MOVES, ONE_IN
from ...decode.sparse import NO_COLUMN
from ...errors import DeviceError, first_line
from ...models.signal_rules import SIGNAL_LIMIT
from .calls import result_of

SOURCE = Path(__file__).with_suffix(".cu")
ELEMENTWISE_THREADS = 256


class Pointer(int):
    """A device address, as opposed to a 32-bit number."""


@dataclass(frozen=True)
class Variant:
    """What is fixed when the kernels are compiled."""

    states: int
    half: bool
    tanh_scale: float = 0.0
    signal_limit: float = SIGNAL_LIMIT

    def definitions(self) -> list[str]:
        values = {
            "STATES": self.states,
            "HISTORY": self.states.bit_length() // 2,
            "HALF_PRECISION": int(self.half),
            "TANH_SCALE": f"{self.tanh_scale:e}f",
            # The greatest FP16 number stands for no limit.
            "SIGNAL_LIMIT": f"{min(self.signal_limit, 65504):e}f",
            "KEPT": KEPT_MOVES,
            "CODES_PER_NAT": CODES_PER_NAT,
            "EVEN_CODE": EVEN_CODE,
            "ONE_IN": ONE_IN,
            "NO_COLUMN": NO_COLUMN,
        }
        return [f"-D{name}={value}" for name, value in values.items()]


@cache
def compile_kernels(variant: Variant, capability: tuple[int, int]) -> bytes:
    """Machine code for that GPU, so that the driver need not be as new as NVRTC."""
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        created = nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), b"kernels.cu", 0, [], [])
    except (ImportError, RuntimeError) as error:
        raise DeviceError(f"NVRTC cannot be loaded: {first_line(error)}") from error
    program = result_of(created, "reading the kernels")
    try:
        options = [
            f"--gpu-architecture=sm_{capability[0]}{capability[1]}",
            *variant.definitions(),
        ]
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), [option.encode() for option in options]
        )
        if status != 0:
            log = bytes(result_of(nvrtc.nvrtcGetProgramLogSize(program), "compiling"))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise DeviceError(
                f"NVRTC cannot compile for this GPU: {' '.join(log[:-1].decode().split())}"
            )
        code = bytes(result_of(nvrtc.nvrtcGetCUBINSize(program), "compiling"))
        result_of(nvrtc.nvrtcGetCUBIN(program, code), "compiling")
        return code
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernels:
    """Make it, and use it, with the GPU's primary context current."""

    def __init__(self, variant: Variant, capability: tuple[int, int]) -> None:
        self.states = variant.states
        code = compile_kernels(variant, capability)
        self._driver = import_module("cuda.bindings.driver")
        self._module = result_of(self._driver.cuModuleLoadData(code), "loading the kernels")

    def unload(self) -> None:
        self._driver.cuModuleUnload(self._module)

    def launch(self, name: str, windows: int, threads: int, stream: int, *arguments: int) -> None:
        function = result_of(
            self._driver.cuModuleGetFunction(self._module, name.encode()), f"finding {name}"
        )
        kinds = tuple(
            ctypes.c_void_p if isinstance(value, Pointer) else ctypes.c_int for value in arguments
        )
        values = tuple(map(int, arguments))
        launched = self._driver.cuLaunchKernel(
            function, windows, 1, 1, threads, 1, 1, 0, stream, (values, kinds), 0
        )
        result_of(launched, f"launching {name}")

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
                "crf_best_moves",
                windows,
                self.states,
                stream,
                *map(Pointer, (scores, scratch, result)),
                frames,
            )
