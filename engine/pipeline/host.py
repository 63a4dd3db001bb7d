"""The host's work on a batch, before the network and after it.

It is the same whether it runs on a thread or, for the rates of GPUs, in a worker process.
"""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...ext.stitch import stitch
from ..calls import Call
from ..finish import Finisher
from ..models.description import Model
from ..readers.batch import Reads
from ..reads import Skipped
from ..signal.cutting import Cuts
from ..signal.rescaling import Scaler
from .routing import ModelChoice
from .tally import Counts

Frames = list[NDArray[np.uint8]]
"""[windows, frames], in the pieces that went through the network together."""


class Encode(Protocol):
    def passes(self, call: Call) -> bool: ...

    def __call__(self, calls: list[list[Call]]) -> Any: ...


class AsCalls:
    def passes(self, call: Call) -> bool:
        return True

    def __call__(self, calls: list[list[Call]]) -> list[Call]:
        return [call for parts in calls for call in parts]


@dataclass
class Called:
    """What became of a batch's reads."""

    output: Any = None
    """From the encoder, which gets each read's calls: one, several if split, or none if skipped."""
    counts: Counts = field(default_factory=Counts)
    classified: int = 0
    misfits: dict[int, Skipped] = field(default_factory=dict)
    """By row: reads whose calls showed them to be of another chemistry."""


@dataclass
class Host:
    models: list[Model]
    finisher: Finisher | None
    encode: Encode
    _scalers: dict[int, Scaler] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Host, (self.models, self.finisher, self.encode)

    def scaler(self, number: int) -> Scaler:
        if number not in self._scalers:
            self._scalers[number] = Scaler(self.models[number])
        return self._scalers[number]

    def prepare(self, reads: Reads, number: int) -> Cuts:
        """For the model with that `number`."""
        scalings = list(map(self.scaler(number).measure, reads.unpacked()))
        return Cuts.of(scalings, reads.starts, self.models[number])

    def finish(
        self,
        reads: Reads,
        number: int,
        scalings: NDArray[np.float64],
        ends: NDArray[np.int64],
        decoded: tuple[Frames, Frames],
        vet: bool,
    ) -> Called:
        model, called, calls = self.models[number], Called(), []
        choice = ModelChoice([model], force=not vet)
        nothing = [np.empty((0, model.frames), np.uint8)]
        bases, qualities = (np.concatenate(pieces or nothing) for pieces in decoded)
        frames = (scalings[:, 1] - scalings[:, 0]).astype(np.int64) // model.stride
        strands = stitch(
            bases, qualities, ends.tolist(), frames.tolist(), model.overlap // model.stride
        )
        samples = 0
        for read, source, (start, _, shift, scale), strand in zip(
            reads.unpacked(),
            reads.unpacked(with_signal=False),
            scalings.tolist(),
            strands,
            strict=True,
        ):
            call = Call(
                read.read_id,
                *strand,
                model.stride,
                int(start),
                shift,
                scale,
                model.name,
                source,
                scaling=model.scaling,
            )
            if vet and (misfit := choice.vet(read, call)):
                called.misfits[len(calls)] = misfit
                calls.append([])
                continue
            calls.append(self.finisher(call, read) if self.finisher else [call])
            samples += len(read.signal)
        records = [call for parts in calls for call in parts]
        passed = sum(map(self.encode.passes, records))
        length = sum(len(call.sequence) for call in records)
        called.counts.add_called(
            len(records), passed, length, samples, len(calls) - len(called.misfits)
        )
        called.classified = sum(call.barcode is not None for call in records)
        called.output = self.encode(calls)
        return called
