"""Makes a dataset from raw reads and a reference, or from Bonito's arrays."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...engine.errors import InputError, first_line
from ...engine.models.chemistry import Chemistry, Suitability
from ...engine.models.signal_rules import QUANTILE
from ...engine.reads import Read
from ...engine.signal.scaling import measure_signal, rescaled
from ...engine.support.files import building_folder
from .dataset import Stretch, locus_number, write_description, write_stretches
from .labels import MIN_STRETCH_SAMPLES, Label, cut_stretches, label_call
from .resquiggle import Levels, resquiggle

DEFAULT_MIN_IDENTITY = 0.72
UNREADABLE = "unreadable"

Job = Callable[[], list[Stretch] | str]
"""Labels one read, or gives the reason for rejecting it."""


@dataclass(frozen=True)
class Piece:
    """The call of one molecule, and the raw samples that it is of, as far as those are known."""

    sequence: str
    start: int = 0
    end: int | None = None


Paired = tuple[Read, list[Piece]]


@dataclass
class Tally:
    reads: int = 0
    samples: int = 0
    kept_reads: int = 0
    kept_samples: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    suitability: Suitability | None = None

    def add(self, read: Read, rejected_as: str = "") -> None:
        self.reads += 1
        self.samples += len(read.signal)
        if rejected_as:
            self.rejected[rejected_as] += 1

    def admit(self, chemistry: Chemistry) -> bool:
        """The first read sets the dataset's chemistry, and the rest must agree with it."""
        if chemistry.sample_rate is None:
            return False
        own = Suitability(
            chemistry.molecule, chemistry.pore, chemistry.speed, (chemistry.sample_rate,)
        )
        if self.suitability is None:
            self.suitability = own
        elif self.suitability.mismatch(chemistry):
            return False
        return True


def seeds_for(min_identity: float) -> dict[str, int]:
    """A first model of a new pore seldom gets minimap2's usual 15 bases right."""
    return {"k": 12, "w": 4} if min_identity < 0.7 else {}


def _resquiggle(
    signal: NDArray[np.float32], label: Label, levels: Levels, number: int
) -> list[Stretch] | str:
    if len(signal) < MIN_STRETCH_SAMPLES or len(label.bases) < 20:
        return "too short"
    stretches = list(cut_stretches(signal, label, resquiggle(signal, label.bases, levels), number))
    return stretches or "signal does not fit the sequence"


def read_jobs(
    called: Iterable[Paired],
    aligner: Any,
    levels: Levels,
    tally: Tally,
    min_identity: float = DEFAULT_MIN_IDENTITY,
) -> Iterator[Job]:
    def label(read: Read, pieces: list[Piece], number: int) -> list[Stretch] | str:
        scaling, stretches, reason = measure_signal(read.signal, QUANTILE), [], ""
        for piece in pieces:
            found = label_call(aligner, piece.sequence, min_identity)
            if not isinstance(found, str):
                called = read.signal[: scaling.end][max(scaling.start, piece.start) : piece.end]
                signal = scaling.apply(called)
                found = _resquiggle(signal, found, levels, number)
            if isinstance(found, str):
                reason = found
            else:
                stretches += found
        return stretches or reason

    for number, (read, call) in enumerate(called):
        if not call:
            tally.add(read, "no call")
        elif not tally.admit(read.run.chemistry if read.run else Chemistry()):
            tally.add(read, "another or unknown chemistry")
        else:
            tally.add(read)
            yield lambda read=read, call=call, number=number: label(read, call, number)


def is_bonito_folder(path: Path) -> bool:
    return (path / "chunks.npy").is_file()


def bonito_jobs(folder: Path, levels: Levels, tally: Tally) -> Iterator[Job]:
    """Bonito's chunks record neither scaling nor timing, so each gets both afresh."""

    def label(
        chunk: NDArray[Any], reference: NDArray[np.uint8], number: int
    ) -> list[Stretch] | str:
        if not (len(reference) and 1 <= reference.min() <= reference.max() <= 4):
            return "label is not A, C, G, T as 1-4"
        signal = rescaled(chunk.astype(np.float32), QUANTILE)
        loci = np.full(len(reference), locus_number(f"chunk {number}", 0))
        return _resquiggle(signal, Label(reference.astype(np.uint8) - 1, loci), levels, number)

    for part in filter(is_bonito_folder, (folder, folder / "validation")):
        try:
            chunks, references, lengths = (
                np.load(part / f"{name}.npy", mmap_mode="r")
                for name in ("chunks", "references", "reference_lengths")
            )
            listed = part / "indices.npy"
            rows = np.load(listed) if listed.exists() else np.arange(len(chunks))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read Bonito's arrays in {part}: {first_line(error)}"
            ) from error
        if not len(chunks) == len(references) == len(lengths) > rows.max(initial=0):
            raise InputError(f"Bonito's arrays in {part} differ in length")
        for row in rows:
            tally.reads += 1
            tally.samples += chunks.shape[1]
            arguments = chunks[row], references[row, : lengths[row]], tally.reads
            yield lambda arguments=arguments: label(*arguments)


def _run_in_order(jobs: Iterable[Job], threads: int) -> Iterator[list[Stretch] | str]:
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[list[Stretch] | str]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) >= 2 * threads - 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def write_dataset(
    output: Path, jobs: Iterable[Job], tally: Tally, threads: int = 1, compact: bool = False
) -> None:
    def kept() -> Iterator[Stretch]:
        for result in _run_in_order(jobs, threads):
            if isinstance(result, str):
                tally.rejected[result] += 1
            else:
                tally.kept_reads += 1
                yield from result

    with building_folder(output) as folder:
        tally.kept_samples, bases = write_stretches(folder, kept(), compact)
        if not tally.kept_samples or tally.suitability is None:
            reasons = ", ".join(
                f"{count} {reason}" for reason, count in tally.rejected.most_common()
            )
            raise InputError(f"no read could be labelled: {reasons or 'there were none to label'}")
        facts = {"reads": tally.kept_reads, "samples": tally.kept_samples, "bases": bases}
        write_description(
            folder,
            tally.suitability,
            QUANTILE,
            compact,
            **facts,
            rejected=dict(tally.rejected),
        )
