"""The CTC and CTC-CRF losses. Each gives a loss for each window, and which windows fit."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...ext.crf import loss_and_gradient
from ...network import NetworkConfig
from ..data.sampling import BAND, CONTEXT, END_BAND, Batch

NEVER = -1e9


@dataclass(frozen=True)
class Lattice:
    """The paths that spell a label. Position n is reached when n of its bases are emitted."""

    stay: Tensor
    """[windows, positions]: the column of scores that stays at a position."""
    emit: Tensor
    """The column that leaves it for the next."""
    least: Tensor
    """[windows, frames + 1]: the band of positions allowed before each frame."""
    most: Tensor

    @classmethod
    def of(cls, batch: Batch, history: int) -> "Lattice":
        positions = batch.bases.shape[1] - CONTEXT
        stay = torch.zeros_like(batch.bases[:, CONTEXT:])
        for age in range(1, history + 1):
            stay = stay * 4 + batch.bases[:, CONTEXT - age : CONTEXT - age + positions]
        slack = torch.full_like(batch.emitted[0], BAND)
        slack[0] = slack[-1] = END_BAND
        return cls(
            stay,
            stay + (batch.bases[:, CONTEXT:] + 1) * 4**history,
            (batch.emitted - slack).clamp(0, positions - 1),
            (batch.emitted + slack).clamp(0, positions - 1),
        )

    def fits(self) -> Tensor:
        """Whether one base a frame keeps up with the band."""
        frame = torch.arange(self.most.shape[1], device=self.most.device)
        reach = (self.most - frame).cummin(1).values + frame
        inside = self.least[:, -1] < self.stay.shape[1] - 1
        return (reach >= self.least.cummax(1).values).all(1) & inside


def plain_crf_loss(scores: Tensor, lattice: Lattice) -> Tensor:
    """The definition, and the oracle for the fast versions."""
    windows, _, columns = scores.shape
    states = columns // 5
    position = torch.arange(lattice.stay.shape[1], device=scores.device)
    outside = (position < lattice.least[..., None]) | (position > lattice.most[..., None])
    every = scores.new_zeros(windows, states)
    label = scores.new_zeros(lattice.stay.shape).masked_fill(outside[:, 0], NEVER)
    for frame, row in enumerate(scores.unbind(1)):
        moved = row.view(windows, 5, states) + every[:, None]
        every = moved[:, 0].logaddexp(moved[:, 1:].reshape(windows, states, 4).logsumexp(2))
        emitting = functional.pad(label + row.gather(1, lattice.emit), (1, -1), value=NEVER)
        label = emitting.logaddexp(label + row.gather(1, lattice.stay))
        label = label.masked_fill(outside[:, frame + 1], NEVER)
    return every.logsumexp(1) - label.logsumexp(1)


class _CrfLoss(torch.autograd.Function):
    """Both fast versions find the gradient along with the loss."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, lattice: Lattice) -> Tensor:
        indices = [part.int().contiguous() for part in vars(lattice).values()]
        scores = scores.detach().contiguous()
        if scores.is_cuda:
            from .gpu_loss import loss_and_gradient as on_gpu

            losses, ctx.gradient = on_gpu(scores, *indices)
        else:
            arrays = loss_and_gradient(scores.numpy(), *(part.numpy() for part in indices))
            losses, ctx.gradient = map(torch.from_numpy, arrays)
        return losses

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor, None]:
        return ctx.gradient.mul_(weights[0][:, None, None]), None


def crf_loss(scores: Tensor, lattice: Lattice) -> Tensor:
    return _CrfLoss.apply(scores, lattice)


def _ctc_loss(scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    windows, frames, _ = scores.shape
    lengths = batch.emitted[:, -1] - batch.emitted[:, 0]
    offsets = torch.arange(frames, device=scores.device)
    indices = (CONTEXT + batch.emitted[:, :1] + offsets).clamp(max=batch.bases.shape[1] - 1)
    targets = batch.bases.gather(1, indices) + 1
    # A repeated base needs a blank between its two frames.
    repeats = ((targets[:, 1:] == targets[:, :-1]) & (offsets[1:] < lengths[:, None])).sum(1)
    losses = functional.ctc_loss(
        scores.transpose(0, 1),
        targets,
        lengths.new_full((windows,), frames),
        lengths.clamp(max=frames),
        reduction="none",
        zero_infinity=True,
    )
    return losses, lengths + repeats <= frames


def window_losses(scores: Tensor, batch: Batch, config: NetworkConfig) -> tuple[Tensor, Tensor]:
    """Each window's loss a frame, 0 where its label is too long for it; and which ones fit."""
    if config.head == "crf":
        lattice = Lattice.of(batch, config.history)
        losses, fits = crf_loss(scores, lattice), lattice.fits()
    else:
        losses, fits = _ctc_loss(scores, batch)
    return torch.where(fits, losses, 0) / scores.shape[1], fits
