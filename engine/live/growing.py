"""A call that grows with its read: which windows to run next, and how their bases join on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...ext.scaling import first_moving
from ...ext.stitch import join
from ..models.description import Model
from ..models.ont import OntModel
from ..reads import Read, RunInfo
from ..signal.rescaling import LONGEST_READ, Scaler
from ..signal.scaling import Scaling

FIRST_SAMPLES = 640
"""Of moving DNA, before any is called. Less cannot be scaled, and its few bases would not map."""
STALL_TAIL = 400
"""What is kept of a stall, in case the DNA has only just begun to move."""
OVERLAP_SHARE, LSTM_OVERLAP_SHARE = 2 / 3, 2
"""Of the model's own overlap. A chunk is short, so more costs much time. Our networks gain next to
nothing by it, but an LSTM is slow to settle after a window's end."""
FEWEST_FRAMES = 16
"""Fewer new ones wait for the next chunk."""
MOST_BASES = 10_000
_LETTERS = bytes.maketrans(b"\1\2\3\4", b"ACGT")
_NO_SIGNAL = np.empty(0, np.int16)


@dataclass(frozen=True, slots=True)
class Piece:
    """One window's signal."""

    signal: NDArray[np.int16]
    scaling: Scaling
    context: int
    """How many of its frames the window before it has called already."""


def spell(frames: NDArray[np.uint8]) -> tuple[bytes, bytes]:
    """The letters and qualities of [2, frames]: each frame's base, if any, and its quality."""
    return frames[0].tobytes().translate(_LETTERS, b"\0"), frames[1][frames[0] != 0].tobytes()


class GrowingCall:
    """The network runs on new signal and a little before it, and a base is final once the next
    window has passed it. Each window is scaled from the latest few seconds, or from as much as
    there is, so a poor start does not spoil the rest."""

    def __init__(
        self,
        model: Model,
        scaler: Scaler,
        run: RunInfo | None,
        calibration: tuple[float, float] | None,
    ) -> None:
        self._model, self._scaler, self._run, self._calibration = model, scaler, run, calibration
        share = LSTM_OVERLAP_SHARE if isinstance(model, OntModel) else OVERLAP_SHARE
        self._overlap = max(round(model.overlap // model.stride * share), 1)
        self._context_samples = self._overlap * model.stride + model.length_step
        self._signal = _NO_SIGNAL
        self._scaling: Scaling | None = None
        self._letters, self._qualities = bytearray(), bytearray()
        self._tail = np.empty((2, 0), np.uint8)
        """The last frames, which the next window will call again."""
        self.samples = 0
        self.start = self.end = 0
        """The samples of the read that have gone into windows."""
        self.forgotten = 0
        """How many of the first bases are no longer held."""

    def extend(self, chunks: list[NDArray[np.int16]]) -> list[Piece]:
        """The windows that the chunks call for. Give their frames to `add`, in order."""
        self._signal = np.concatenate([self._signal, *chunks])
        self.samples += sum(map(len, chunks))
        if self._scaling is None:
            self._begin()
        else:
            self._keep(max(LONGEST_READ, self.samples - self.end + self._context_samples))
            self._scaling = self._measure() or self._scaling
        if self._scaling is None:
            return []
        pieces = []
        while piece := self._next_piece(self._scaling):
            pieces.append(piece)
        self._keep(max(LONGEST_READ, 2 * self._context_samples))
        return pieces

    def _keep(self, samples: int) -> None:
        if samples < len(self._signal):
            self._signal = self._signal[-samples:].copy()

    def _measure(self) -> Scaling | None:
        read = Read("", self._signal, self._run, calibration=self._calibration)
        scaling = self._scaler.measure(read)
        return scaling if scaling.end - scaling.start >= FIRST_SAMPLES else None

    def _begin(self) -> None:
        """Passes over the stall, whose noise would scale up to look like DNA."""
        if first_moving(self._signal) is None:
            self._keep(STALL_TAIL)
        elif scaling := self._measure():
            self._keep(len(self._signal) - scaling.start)
            self._scaling, self.start = scaling, self.samples - len(self._signal)
            self.end = self.start
        else:
            self._keep(LONGEST_READ)

    def _next_piece(self, scaling: Scaling) -> Piece | None:
        model, stride = self._model, self._model.stride
        called, new = (self.end - self.start) // stride, (self.samples - self.end) // stride
        if new < FEWEST_FRAMES or called + new < self._overlap:
            return None
        context = min(self._overlap, called)
        new = min(new, model.frames - context)
        # What would be padding is better spent on more context.
        context = min(context + -(context + new) % (model.length_step // stride), called)
        first = self.end - context * stride - (self.samples - len(self._signal))
        self.end += new * stride
        return Piece(self._signal[first : first + (context + new) * stride], scaling, context)

    def add(self, frames: NDArray[np.uint8], context: int) -> None:
        """`frames` are a piece's, as for `spell`."""
        overlap = self._tail.shape[1]
        frames = frames[:, context - overlap :]
        seam = join(self._tail[0], frames[0, :overlap])
        frames = np.concatenate([self._tail[:, :seam], frames[:, seam:]], 1)
        letters, qualities = spell(frames[:, : -self._overlap])
        self._letters += letters
        self._qualities += qualities
        self._tail = frames[:, -self._overlap :].copy()
        if (excess := len(self._letters) - MOST_BASES) > 0:
            del self._letters[:excess], self._qualities[:excess]
            self.forgotten += excess

    def bases(self) -> tuple[str, bytes]:
        """The sequence and its qualities."""
        letters, qualities = spell(self._tail)
        return (self._letters + letters).decode(), bytes(self._qualities) + qualities
