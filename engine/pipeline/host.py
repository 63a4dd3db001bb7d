"""The host's work on a batch, before the network and after it.

It is the same whether it runs on a thread or, for the rates of GPUs, in a worker process.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...ext.stitch import stitch
from ..calls import Call, new_call
from ..finish import Finisher
from ..finish.split import openings_of, split_call
from ..models.description import Model
from ..readers.batch import Reads
from ..reads import Skipped
from ..signal.cutting import Cuts
from ..signal.rescaling import Scaler
from .routing import ModelChoice
from .tally import Counts

Frames = list[NDArray[np.uint8]]
"""[windows, frames], in the pieces that went through the network together."""
Prepared = tuple[Cuts, NDArray[np.int64]]
"""With the openings at which its reads may be split."""


class Encode(Protocol):
    def passes(self, call: Call) -> bool: ...

    def __call__(self, calls: list[Call], verdicts: list[bool], rows: list[int]) -> Any:
        """With whether each passes, and its read's row, which the parts of a split read share."""


class AsCalls:
    def passes(self, call: Call) -> bool:
        return True

    def __call__(self, calls: list[Call], verdicts: list[bool], rows: list[int]) -> list[Call]:
        return calls


@dataclass
class Called:
    """What became of a batch's reads."""

    output: Any = None
    """From the encoder."""
    counts: Counts = field(default_factory=Counts)
    classified: int = 0
    misfits: dict[int, Skipped] = field(default_factory=dict)
    """By row: reads whose calls showed them to be of another chemistry."""


def _stitched(
    reads: Reads,
    model: Model,
    scalings: NDArray[np.float64],
    ends: NDArray[np.int64],
    decoded: tuple[Frames, Frames],
) -> Iterator[Call]:
    nothing, stride = [np.empty((0, model.frames), np.uint8)], model.stride
    bases, qualities = (np.concatenate(pieces or nothing) for pieces in decoded)
    frames = (scalings[:, 1] - scalings[:, 0]).astype(np.int64) // stride
    strands = stitch(bases, qualities, ends.tolist(), frames.tolist(), model.overlap // stride)
    # The fields from `parent_id` on: it is not yet split, classified or aligned.
    name, rest = model.name, (None, 0, None, 0.0, (), model.scaling)
    starts, _, shifts, scales = scalings.T.tolist()
    for read, strand, start, shift, scale in zip(
        reads.unpacked(), strands, starts, shifts, scales, strict=True
    ):
        yield new_call(read.read_id, *strand, stride, int(start), shift, scale, name, read, *rest)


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

    def prepare(self, reads: Reads, number: int) -> Prepared:
        """For the model with that `number`."""
        model, signal, openings = self.models[number], reads.signal, np.empty((0, 5), np.int64)
        scalings = self.scaler(number).measure_all(signal, reads.bounds, reads.unpacked())
        if self.finisher and self.finisher.splits:
            openings = openings_of(signal, reads.starts, scalings, model)
        return Cuts.of(scalings, reads.starts, model), openings

    def finish(
        self,
        reads: Reads,
        number: int,
        scalings: NDArray[np.float64],
        ends: NDArray[np.int64],
        openings: NDArray[np.int64],
        decoded: tuple[Frames, Frames],
        vet: bool,
    ) -> Called:
        """The reads have no signal by now."""
        model, called, calls, rows = self.models[number], Called(), [], []
        choice, by_row = ModelChoice([model], force=False), defaultdict(list)
        vet = vet and not (reads.run and reads.run.chemistry.is_certain)
        for row, *opening in openings.tolist():
            by_row[row].append(opening)
        for row, call in enumerate(_stitched(reads, model, scalings, ends, decoded)):
            if vet and (misfit := choice.vet(call.source, call)):
                called.misfits[row] = misfit
                continue
            for part in split_call(call, by_row[row], model.signal) if row in by_row else (call,):
                calls.append(part)
                rows.append(row)
        calls = self.finisher(calls) if self.finisher else calls
        verdicts = list(map(self.encode.passes, calls))
        length = sum([len(call.sequence) for call in calls])
        lengths = np.delete(reads.lengths, list(called.misfits))
        called.counts.add_called(
            len(calls), sum(verdicts), length, int(lengths.sum()), len(lengths)
        )
        called.classified = sum([call.barcode is not None for call in calls])
        called.output = self.encode(calls, verdicts, rows)
        return called
