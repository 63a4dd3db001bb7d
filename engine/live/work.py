"""The work on live reads before the network and after it."""

from dataclasses import dataclass
from threading import Lock
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from ...ext.windows import copy_windows
from ..calls import Barcode, Call
from ..decode.decoder import Decoded
from ..errors import InputError, UsageError
from ..finish import Finisher
from ..models.description import Model
from ..pipeline.routing import ModelChoice
from ..readers.batch import NO_SIGNAL
from ..reads import UNKNOWN_RUN, Read, RunInfo
from ..signal.rescaling import Scaler
from ..signal.windows import Windows
from .answers import Answer
from .growing import GrowingCall, Piece, spell

FRONT_BASES = 1000
"""Later bases cannot change what a read's front shows."""
TRIAL_SAMPLES = 200_000
"""The first signal to be called is judged as one read, if nothing else vouches for the model."""


@dataclass(eq=False, slots=True)
class LiveRead:
    call: GrowingCall
    barcode: Barcode | None = None
    trimmed: int = 0
    is_front_known: bool = False


class Work:
    """One thread at a time may work on a read."""

    def __init__(
        self, model: Model, finisher: Finisher, choice: ModelChoice, run: RunInfo | None
    ) -> None:
        if rear := [kit.name for kit in finisher.kits if kit.rear_only]:
            raise UsageError(f"{rear[0]} has its barcode at a read's rear, which comes too late")
        finisher.barcodes(run or UNKNOWN_RUN)  # Fails now if a sample sheet is for another run.
        self.model, self._scaler = model, Scaler(model)
        self._finisher, self._choice, self._run = finisher, choice, run
        self._trial: list[NDArray[np.uint8]] | None = []
        self._trial_lock = Lock()
        self.misfit: InputError | None = None

    def begin(self, calibration: tuple[float, float] | None) -> LiveRead:
        return LiveRead(GrowingCall(self.model, self._scaler, self._run, calibration))

    def windows(self, pieces: list[Piece]) -> Windows:
        model = self.model
        windows = Windows.empty(len(pieces), model.window)
        for row, piece in enumerate(pieces):
            shift, length = piece.scaling.shift, len(piece.signal)
            table = np.array([[0, length, min(max(round(shift), -(2**15)), 2**15 - 1)]], np.int64)
            copy_windows(piece.signal, table, windows.signal[row : row + 1], model.signal.mirrored)
            windows.scaling[row] = shift, piece.scaling.scale
            windows.frames[row] = length // model.stride
        return windows

    def add(self, read: LiveRead, piece: Piece, decoded: Decoded, row: int) -> None:
        count = len(piece.signal) // self.model.stride
        frames = np.array([decoded.bases[row, :count], decoded.qualities[row, :count]])
        read.call.add(frames, piece.context)
        if self._trial is not None:
            self._try(frames[:, piece.context :])

    def _try(self, frames: NDArray[np.uint8]) -> None:
        model = self.model
        with self._trial_lock:
            if (trial := self._trial) is None:
                return
            trial.append(frames)
            if sum(each.shape[1] for each in trial) * model.stride < TRIAL_SAMPLES:
                return
            self._trial = None
        frames, read = np.concatenate(trial, 1), Read("", NO_SIGNAL, self._run)
        (letters, qualities), moves = spell(frames), frames[0].clip(max=1)
        call = Call("", letters.decode(), qualities, moves, model.stride, 0, 0, 1, model.name, read)
        if skipped := self._choice.vet(read, call):
            self.misfit = InputError(skipped.reason)

    def answer(self, read: LiveRead, channel: int, read_id: str, pushed: float) -> Answer:
        call, reference = read.call, self._finisher.reference
        sequence, qualities = call.bases()
        if sequence and not read.is_front_known and not call.forgotten:
            found, read.trimmed, _ = self._finisher.examine(sequence, self._run)
            read.barcode, read.is_front_known = found.barcode, len(sequence) >= FRONT_BASES
        cut = max(read.trimmed - call.forgotten, 0)
        alignments = reference.align(read_id, sequence[cut:]) if reference else ()
        return Answer(
            channel,
            read_id,
            monotonic() - pushed,
            sequence[cut:],
            qualities[cut:],
            call.forgotten + cut,
            call.samples,
            call.start,
            read.barcode,
            alignments,
        )
