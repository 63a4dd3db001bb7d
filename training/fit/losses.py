"""The CTC and CTC-CRF losses, and that of learning from a teacher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...ext.crf import loss_and_gradient
from ...network import NetworkConfig
from ..data.sampling import BAND, CONTEXT, END_BAND, Batch

NEVER = -1e9
TEACHER_SHARE = 0.8

Teacher = Callable[[Tensor], Tensor]
"""From windows of signal to the posterior of each of the pupil's moves."""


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

    def __getitem__(self, windows: slice) -> "Lattice":
        return Lattice(*(part[windows] for part in vars(self).values()))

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


def _ctc_labels(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The labels, their lengths, and which of them fit their frames."""
    frames = batch.emitted.shape[1] - 1
    lengths = batch.emitted[:, -1] - batch.emitted[:, 0]
    offsets = torch.arange(frames, device=lengths.device)
    indices = (CONTEXT + batch.emitted[:, :1] + offsets).clamp(max=batch.bases.shape[1] - 1)
    targets = batch.bases.gather(1, indices) + 1
    # A repeated base needs a blank between its two frames.
    repeats = ((targets[:, 1:] == targets[:, :-1]) & (offsets[1:] < lengths[:, None])).sum(1)
    return targets, lengths.clamp(max=frames), lengths + repeats <= frames


def _ctc_loss(scores: Tensor, batch: Batch) -> Tensor:
    targets, lengths, _ = _ctc_labels(batch)
    frames = torch.full_like(lengths, scores.shape[1])
    return functional.ctc_loss(
        scores.transpose(0, 1), targets, frames, lengths, reduction="none", zero_infinity=True
    )


def log_total(scores: Tensor) -> Tensor:
    """The log weight of all of a CRF's paths. Its gradient is each move's posterior."""
    # The loss of a label with one path, which stays in state 0, lacks only that path's weight.
    windows, frames, _ = scores.shape
    position, band = (scores.new_zeros(windows, size).int() for size in (1, frames + 1))
    return crf_loss(scores, Lattice(position, position, band, band)) + scores[..., 0].sum(1)


class BatchLoss:
    """Each window's loss a frame, or 0 where its label is too long for it. With a `teacher`, most
    of the loss is the cross-entropy of the paths that the teacher finds likely."""

    def __init__(self, batch: Batch, config: NetworkConfig, teacher: Teacher | None = None) -> None:
        self._batch, self._teacher = batch, teacher
        self._lattice = Lattice.of(batch, config.history) if config.head == "crf" else None
        self.fits = self._lattice.fits() if self._lattice else _ctc_labels(batch)[2]

    def __call__(self, scores: Tensor, windows: slice = slice(None)) -> Tensor:
        batch = self._batch[windows]
        if self._lattice is None:
            losses = _ctc_loss(scores, batch)
        else:
            losses = crf_loss(scores, self._lattice[windows])
        if self._teacher:
            taught = log_total(scores) - (self._teacher(batch.signal) * scores).sum((1, 2))
            losses = losses.lerp(taught, TEACHER_SHARE)
        return torch.where(self.fits[windows], losses, 0) / scores.shape[1]
