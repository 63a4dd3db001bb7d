"""Turns the failures of pycuda and cuda-bindings into ours, and holds a GPU's context."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ...errors import DeviceError, DeviceMemoryError, first_line


def result_of(returned: tuple[Any, ...], doing: str) -> Any:
    """cuda-bindings returns a status, and then any value."""
    status, *values = returned
    if status != 0:
        kind = DeviceMemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError
        raise kind(f"CUDA failed while {doing}: {status.name}")
    return values[0] if values else None


@contextmanager
def pycuda_errors() -> Iterator[None]:
    pycuda = import_module("pycuda.driver")
    try:
        yield
    except pycuda.MemoryError as error:
        raise DeviceMemoryError(f"the GPU is out of memory: {first_line(error)}") from error
    except pycuda.Error as error:
        raise DeviceError(f"CUDA failed: {first_line(error)}") from error


@contextmanager
def on_gpu(index: int) -> Iterator[Any]:
    """Makes the GPU's primary context current in this thread, and gives pycuda. Do not nest it."""
    pycuda, bindings = import_module("pycuda.driver"), import_module("cuda.bindings.driver")
    with pycuda_errors():
        pycuda.init()
        context = pycuda.Device(index).retain_primary_context()
        context.push()
        try:
            yield pycuda
        finally:
            # Left to its destructor, pycuda would release it with the call for other contexts. It
            # takes a primary one off its own stack, but not off the driver's.
            context.detach()
            bindings.cuCtxPopCurrent()
