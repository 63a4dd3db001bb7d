"""Builds the stand-in driver, and our kernels for the CPU, anew whenever a source changes."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from catcaller.engine.backends.cuda import kernels

HERE = Path(__file__).parent
BUILT = HERE.parent.parent / "build" / "standin"
CUDA_HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")


def compiled(name, sources, *options):
    inputs = [path.read_bytes() for path in (*sources, HERE / "kernel.h", kernels.SOURCE)]
    library = BUILT / hashlib.sha256(repr((inputs, options)).encode()).hexdigest()[:16] / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        draft = library.with_name(f"draft{os.getpid()}")
        common = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique"]
        subprocess.run([*common, *sources, *options, "-o", draft], check=True)
        draft.replace(library)
    return library


def stubs_for(binary, pattern, status=801):
    """C++ that defines what a library imports, so that it loads. Each gives `status`."""
    listed = subprocess.run(["nm", "-Du", binary], capture_output=True, text=True, check=True)
    names = re.findall(rf" U ({pattern})\b", listed.stdout)
    text = "".join(
        f'extern "C" [[gnu::weak]] long {name}() {{ return {status}; }}\n' for name in names
    )
    path = BUILT / f"stubs_{hashlib.sha256(text.encode()).hexdigest()[:16]}.cpp"
    BUILT.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        (draft := path.with_suffix(f".{os.getpid()}")).write_text(text)
        draft.replace(path)
    return path


def driver_folder(pycuda_folder):
    stubs = stubs_for(next(Path(pycuda_folder).glob("_driver*.so")), r"cu[A-Z]\w+")
    options = f"-I{CUDA_HEADERS}", "-Wl,-soname,libcuda.so.1"
    return compiled("libcuda.so.1", [HERE / "libcuda.cpp", stubs], *options).parent


def kernels_for_host(variant):
    options = "-O1", "-march=native", f"-I{kernels.SOURCE.parent}", *variant.definitions()
    return compiled("kernels.so", [HERE / "kernels.cpp"], *options)


class Kernel(ctypes.Structure):
    RUN = ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)
    _fields_ = (("sizes", ctypes.c_char_p), ("run", RUN))


class KernelsOnHost(kernels.Kernels):
    """For testing the arithmetic alone: a launch runs at once, on host memory, with no driver."""

    def __init__(self, variant, capability=None):
        self.states, self.find = variant.states, ctypes.CDLL(kernels_for_host(variant)).find_kernel
        self.find.restype = ctypes.POINTER(Kernel)

    def launch(self, name, windows, threads, stream, *arguments):
        values = np.array(arguments, np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        self.find(name.encode()).contents.run(windows, threads, pointers.ctypes.data)
