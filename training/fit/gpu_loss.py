"""The CRF loss and its gradient on a GPU. Its kernel has run only on CPU threads so far."""

from functools import cache

import torch
from torch import Tensor

from ...engine.backends.cuda.kernels import Kernels, Pointer, Variant


@cache
def _kernels(scores_per_frame: int, device: torch.device) -> Kernels:
    return Kernels(Variant(scores_per_frame // 5, False), torch.cuda.get_device_capability(device))


def loss_and_gradient(
    scores: Tensor, stay: Tensor, emit: Tensor, least: Tensor, most: Tensor
) -> tuple[Tensor, Tensor]:
    """As `ext.crf.loss_and_gradient`."""
    windows, frames, columns = scores.shape
    positions = stay.shape[1]
    backward = scores.new_empty(windows, frames + 1, columns // 5)
    lattice = scores.new_empty(windows, 2, frames + 1, positions)
    losses, gradient = scores.new_empty(windows), torch.empty_like(scores)
    tensors = (scores, stay, emit, least, most, backward, lattice, losses, gradient)
    pointers = (Pointer(tensor.data_ptr()) for tensor in tensors)
    stream = torch.cuda.current_stream(scores.device).cuda_stream
    _kernels(columns, scores.device).launch(
        "crf_loss", windows, columns // 5, stream, *pointers, frames, positions
    )
    return losses, gradient
