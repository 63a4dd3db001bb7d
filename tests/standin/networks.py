"""Importing this replaces what only a GPU can do, which is to execute a network or a cubin.

ONNX Runtime's CPU provider runs the network instead, queued on the stand-in's stream. With
STANDIN_BROKEN=tensorrt, TensorRT loads but cannot start, as it is with too old a driver.
"""

import ctypes
import os
import sys
from functools import cache

import numpy as np
import tensorrt_rtx
from catcaller.engine.backends import tensorrt_engines
from catcaller.engine.backends.cuda import kernels
from catcaller.engine.backends.onnx_cpu import import_onnxruntime, session_options

from . import kernels_for_host

driver, runtime = ctypes.CDLL("libcuda.so.1"), import_onnxruntime()
RealSession, real_compile = runtime.InferenceSession, kernels.compile_kernels
real_device = runtime.OrtDevice.make
callbacks = []


def enqueue(stream, work):
    callbacks.append(callback := ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: work()))
    return not driver.cuLaunchHostFunc(ctypes.c_void_p(stream), callback, None)


@cache
def compile_kernels(variant, capability):
    code = real_compile(variant, capability)
    driver.standin_build_for_host(
        code, ctypes.c_size_t(len(code)), bytes(kernels_for_host(variant))
    )
    return code


@cache
def session_of(graph):
    return RealSession(graph, session_options(), ["CPUExecutionProvider"])


class CudaSession:
    def __init__(self, graph, stream):
        self.session, self.stream = session_of(graph), stream
        self.io_binding = self.session.io_binding

    def get_providers(self):
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def run_with_iobinding(self, iobinding, run_options):
        if not enqueue(
            self.stream, lambda: self.session.run_with_iobinding(iobinding, run_options)
        ):
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")


def open_session(graph, options, providers, **more):
    if isinstance(providers[0], str):
        return RealSession(graph, options, providers, **more)
    return CudaSession(graph, int(providers[0][1]["user_compute_stream"]))


class IExecutionContext:
    def __init__(self, session):
        self.session, self.addresses, self.memory = session, {}, 0

    def set_input_shape(self, name, shape):
        self.shape = shape
        return name == "signal"

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return memory % 256 == 0

    def update_device_memory_size_for_shapes(self):
        return 100 * self.shape[0] * self.shape[1]

    def set_device_memory(self, memory, size):
        self.memory = size

    def execute_async_v3(self, stream_handle):
        value = np.float16 if "16" in self.session.get_inputs()[0].type else np.float32
        bound, target = self.session.io_binding(), self.addresses["scores"]
        bound.bind_input("signal", "cpu", 0, value, self.shape, self.addresses["signal"])
        bound.bind_output("scores")

        def work():
            self.session.run_with_iobinding(bound)
            (scores,) = bound.copy_outputs_to_cpu()
            ctypes.memmove(target, scores.ctypes.data, scores.nbytes)

        enough = self.memory >= self.update_device_memory_size_for_shapes()
        return enough and enqueue(stream_handle, work)


class ICudaEngine:
    """It holds device memory, as weights do, so that freeing it late shows in the report."""

    def __init__(self, graph):
        self.session, self.weights = session_of(graph), ctypes.c_void_p()
        driver.cuMemAlloc_v2(ctypes.byref(self.weights), ctypes.c_size_t(256))

    def __del__(self):
        if self.weights:
            driver.cuMemFree_v2(self.weights)

    def create_execution_context(self, strategy):
        return IExecutionContext(self.session)


class Runtime:
    def __init__(self, logger):
        if os.environ.get("STANDIN_BROKEN") == "tensorrt":
            logger.log(logger.ERROR, "CUDA driver version is insufficient")
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def deserialize_cuda_engine(self, serialized_engine):
        return ICudaEngine(serialized_engine)


kernels.compile_kernels = compile_kernels
runtime.InferenceSession = open_session
runtime.get_available_providers = lambda: CudaSession.get_providers(None)
runtime.preload_dlls = lambda: print("Failed to load libcudnn.so.9")
runtime.OrtDevice.make = staticmethod(lambda *_: real_device("cpu", 0))
sys.modules["torch"] = None  # It takes seconds to import, only to find no GPU.
tensorrt_rtx.Runtime = Runtime
tensorrt_engines.TensorRt.build = lambda self, graph, *_: graph
