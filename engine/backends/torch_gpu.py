"""The PyTorch back end: a compiled network in a CUDA graph. Not yet run, or tuned, on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import SimpleNamespace

import torch
from torch import Tensor

from ...network.convolution import ConvolutionBranch, summed_convolution
from ..errors import DeviceError, DeviceMemoryError, first_line
from ..models.description import Model
from ..models.ont import OntModel
from .cuda.driver import Gpu
from .cuda.stream_slot import VALUES, Binding, Enqueue, GpuNetwork
from .torch_lstm import LstmNetwork
from .torch_network import load_network

WARM_UP_RUNS = 2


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
    network = LstmNetwork(model) if isinstance(model, OntModel) else load_network(model)
    network.requires_grad_(False)
    for module in network.modules():
        if isinstance(module, ConvolutionBranch):
            module.convolve = summed_convolution
    return network.to(device, torch.float16 if precision == "fp16" else torch.float32)


def load() -> str:
    if not torch.cuda.is_available():
        raise DeviceError(f"PyTorch {torch.__version__} sees no GPU: install a CUDA build of it")
    return f"torch {torch.__version__}"


def _tensor_at(address: int, shape: tuple[int, ...], precision: str) -> Tensor:
    kind = VALUES[precision].str
    interface = {"shape": shape, "typestr": kind, "data": (address, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")


def network(model: Model, gpu: Gpu, precision: str) -> GpuNetwork:
    """PyTorch captures its own graphs, as only it can set their memory aside."""

    @cache
    def compiled() -> Callable[[Tensor, Tensor], object]:
        forward = serving_network(model, torch.device("cuda", gpu.index), precision)
        # The copy fuses with the last tanh.
        return torch.compile(lambda signal, scores: scores.copy_(forward(signal)), dynamic=False)

    @contextmanager
    def open_network(binding: Binding) -> Iterator[Enqueue]:
        graphs: dict[int, torch.cuda.CUDAGraph] = {}

        def capture(size: int) -> None:
            signal = _tensor_at(binding.signal, (size, model.window), precision)
            shape = (size, model.frames, model.scores_per_frame)
            scores = _tensor_at(binding.scores, shape, precision)
            for _ in range(WARM_UP_RUNS):
                compiled()(signal, scores)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                compiled()(signal, scores)
            graphs[size] = graph

        def enqueue(size: int) -> None:
            with _torch_errors(), torch.cuda.stream(stream), torch.no_grad():
                if size not in graphs:
                    capture(size)
                graphs[size].replay()

        with _torch_errors():
            torch.cuda.set_device(gpu.index)
            stream = torch.cuda.ExternalStream(binding.stream, gpu.index)
            # The sizes never run at once, so they can share their memory.
            pool = torch.cuda.graph_pool_handle()
        try:
            yield enqueue
        finally:
            graphs.clear()
            with suppress(RuntimeError):  # From a GPU that has failed.
                torch.cuda.empty_cache()

    return GpuNetwork(open_network)
