"""The PyTorch back end: a compiled network in a CUDA graph. Not yet run, or tuned, on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from threading import Lock

import torch
from torch import Tensor

from ...network.convolution import ConvolutionBranch, summed_convolution
from ..decode.search import Posterior
from ..errors import DeviceError, DeviceMemoryError, first_line
from ..models.description import Model
from ..signal.windows import Windows
from .cuda.buffers import PINNED, slot_arrays
from .cuda.kernels import Kernels, compile_kernels
from .slot import Gpu, OpenSlot, Slot
from .torch_network import load_network

WARM_UP_RUNS = 2
_capture_lock = Lock()


@contextmanager
def _torch_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise DeviceMemoryError(f"the GPU is out of memory: {first_line(error)}") from error
    except RuntimeError as error:
        raise DeviceError(f"PyTorch failed on the GPU: {first_line(error)}") from error


def serving_network(
    model: Model, device: torch.device, precision: str
) -> Callable[[Tensor], Tensor]:
    """The compiler fuses a sum of shifted products into one kernel, as it cannot the band."""
    network = load_network(model).requires_grad_(False)
    for module in network.modules():
        if isinstance(module, ConvolutionBranch):
            module.convolve = summed_convolution
    return network.to(device, torch.float16 if precision == "fp16" else torch.float32)


class _GraphSlot:
    def __init__(
        self, model: Model, gpu: Gpu, precision: str, network: Callable[[Tensor], Tensor], size: int
    ) -> None:
        arrays = slot_arrays(model, size, precision)
        del arrays["scores"]  # The network allocates its own.
        kinds = {name: getattr(torch, array.dtype) for name, array in arrays.items()}
        self._device = {
            name: torch.ones(arrays[name].shape, dtype=kinds[name], device=gpu.index)
            for name in arrays
        }
        self._host = {
            name: torch.empty(arrays[name].shape, dtype=kinds[name], pin_memory=True)
            for name in PINNED
        }
        self._stream, self._done = torch.cuda.Stream(), torch.cuda.Event(blocking=True)
        kernels = Kernels(model.scores_per_frame, precision == "fp16", gpu.capability)
        stream, at = (
            self._stream.cuda_stream,
            {name: tensor.data_ptr() for name, tensor in self._device.items()},
        )

        @torch.no_grad()
        def compute() -> None:
            kernels.scale_signal(stream, size, model.window, at["raw"], at["scaling"], at["signal"])
            scores = network(self._device["signal"]).contiguous()
            kernels.posterior(
                stream, size, model.frames, scores.data_ptr(), at["scratch"], at["posterior"]
            )

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(WARM_UP_RUNS):
                compute()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            compute()

    def run(self, windows: Windows) -> Iterator[Posterior]:
        """A graph's shapes are frozen, so a short batch costs a full one's compute."""
        count = len(windows)
        with _torch_errors(), torch.cuda.stream(self._stream):
            for name, values in (("raw", windows.signal), ("scaling", windows.scaling)):
                self._host[name].numpy()[:count] = values
                self._device[name][:count].copy_(self._host[name][:count], non_blocking=True)
            self._graph.replay()
            self._host["posterior"][:count].copy_(
                self._device["posterior"][:count], non_blocking=True
            )
            self._done.record(self._stream)
            self._done.synchronize()
        yield self._host["posterior"].numpy()[:count]

    def close(self) -> None:
        self._graph.reset()
        self._device.clear()
        self._host.clear()


class Backend:
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise DeviceError(
                f"PyTorch {torch.__version__} sees no GPU: install a CUDA build of it"
            )

    def describe(self, index: int) -> Gpu:
        with _torch_errors():
            name, capability = (
                torch.cuda.get_device_name(index),
                torch.cuda.get_device_capability(index),
            )
            free_bytes = torch.cuda.mem_get_info(index)[0]
        compile_kernels(1, False, capability)
        return Gpu(index, name, capability, free_bytes)

    def opener(self, model: Model, gpu: Gpu, precision: str) -> OpenSlot:
        @lru_cache(1)
        def network() -> Callable[[Tensor], Tensor]:
            return torch.compile(
                serving_network(model, torch.device("cuda", gpu.index), precision), dynamic=False
            )

        @contextmanager
        def open_slot(size: int) -> Iterator[Slot]:
            with _capture_lock, _torch_errors():
                torch.cuda.set_device(gpu.index)
                slot = _GraphSlot(model, gpu, precision, network(), size)
            with closing(slot):
                yield slot

        return open_slot
