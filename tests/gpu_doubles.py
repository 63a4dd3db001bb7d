"""Stand-ins for pycuda, the CUDA driver and TensorRT's runtime, whose device is host memory.

test_gpu.py holds their names and signatures to the real packages'.
"""

import ctypes
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from catcaller.engine.backends.cuda import kernels
from catcaller.engine.backends.onnx_cpu import CpuNetwork


def at_address(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class Driver:
    """cuda.bindings.driver, whose "machine code" is the path of a library for the CPU."""

    lock = threading.Lock()

    def cuModuleLoadData(self, image):
        return 0, ctypes.CDLL(image.decode())

    def cuModuleGetFunction(self, hmod, name):
        return 0, (hmod, getattr(hmod, name.decode()))

    def cuLaunchKernel(
        self,
        f,
        gridDimX,
        gridDimY,
        gridDimZ,
        blockDimX,
        blockDimY,
        blockDimZ,
        sharedMemBytes,
        hStream,
        kernelParams,
        extra,
    ):
        words = [kind(value).value for value, kind in zip(*kernelParams, strict=True)]
        with self.lock:
            f[0].launch(f[1], gridDimX, blockDimX, (ctypes.c_longlong * 11)(*words))
        return (0,)


def compile_for_cpu(folder, states, half, capability):
    library = folder / f"kernels_{states}_{half}.so"
    if not library.exists():
        source = Path(__file__).with_name("cuda_on_cpu.cpp")
        options = [*kernels.definitions(states, half), f"-I{kernels.SOURCE.parent}"]
        subprocess.run(
            ["g++", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", *options, source, "-o", library],
            check=True,
        )
    return bytes(library)


def make_pycuda(memory):
    state = SimpleNamespace(used=0, pushed=0)
    local = threading.local()

    class Error(Exception):
        pass

    class MemoryError(Error):
        pass

    class Context:
        def push(self):
            local.depth = getattr(local, "depth", 0) + 1
            state.pushed += 1

        def pop(self):
            local.depth -= 1
            state.pushed -= 1

    class Device:
        def __init__(self, index):
            self.index = index

        def retain_primary_context(self):
            return Context()

        def name(self):
            return "Test GPU"

        def compute_capability(self):
            return 9, 0

    class DeviceAllocation:
        def __init__(self, size):
            self.array = np.zeros(size, np.uint8)

        def __int__(self):
            return self.array.ctypes.data

        def free(self):
            assert local.depth
            state.used -= self.array.size

    class Stream:
        handle = 1

    class Event:
        def __init__(self, flags):
            pass

        def record(self, stream):
            pass

        def synchronize(self):
            pass

    def mem_alloc(size):
        assert local.depth
        if state.used + size > memory:
            raise MemoryError("cuMemAlloc failed: out of memory")
        state.used += size
        return DeviceAllocation(size)

    def memcpy_htod_async(dest, src, stream):
        at_address(dest, src.shape, src.dtype)[:] = src

    def memcpy_dtoh_async(dest, src, stream):
        dest[:] = at_address(src, dest.shape, dest.dtype)

    named = (
        Error,
        MemoryError,
        Context,
        Device,
        DeviceAllocation,
        Stream,
        Event,
        mem_alloc,
        memcpy_htod_async,
        memcpy_dtoh_async,
    )
    return state, SimpleNamespace(
        **{thing.__name__: thing for thing in named},
        event_flags=SimpleNamespace(BLOCKING_SYNC=1, DISABLE_TIMING=2),
        init=lambda: None,
        mem_get_info=lambda: (memory - state.used, memory),
        pagelocked_empty=lambda shape, dtype: np.empty(shape, dtype),
    )


def make_runtime(graph, value):
    """TensorRT's `Runtime`, whose engines run `graph` in ONNX Runtime."""
    network = CpuNetwork(graph)

    class IExecutionContext:
        def __init__(self):
            self.addresses = {}

        def set_tensor_address(self, name, memory):
            self.addresses[name] = memory
            return True

        def set_input_shape(self, name, shape):
            self.shape = shape
            return name == "signal"

        def execute_async_v3(self, stream_handle):
            scores = network(at_address(self.addresses["signal"], self.shape, value))
            at_address(self.addresses["scores"], scores.shape, value)[:] = scores
            return True

    class ICudaEngine:
        def create_execution_context(self):
            return IExecutionContext()

    class Runtime:
        classes = (IExecutionContext, ICudaEngine)

        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, serialized_engine):
            return ICudaEngine()

    return Runtime
