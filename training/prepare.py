"""All that `catcaller prepare` does: from raw reads, or Bonito's arrays, to a dataset."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from ..engine import Basecaller, InputError, Read, Settings, Skipped, UsageError, open_reads
from ..engine.finish.align import load_aligner
from ..engine.models.catalogue import find_models, nearest_model
from ..engine.models.chemistry import Suitability
from ..engine.models.description import SIGNAL_MODEL, Model
from ..engine.readers import log_skipped
from .data import labelling
from .data.call_sources import calls_from_file, calls_from_model, only_for
from .data.labelling import DEFAULT_MIN_IDENTITY, Tally, is_bonito_folder
from .data.pores import PoreTable, load_pore_table
from .simulation.signal_model import SignalModel


def _levels(pore_table: Path | None, model: Model) -> PoreTable | SignalModel:
    """What to re-squiggle against. Levels belong to the pore, so a shipped model's will do."""
    if pore_table:
        return load_pore_table(pore_table)
    for candidate in (model, *find_models("fast")):
        path = candidate.path / SIGNAL_MODEL
        if candidate.suitability.pore == model.suitability.pore and path.exists():
            return SignalModel.load(path)
    raise UsageError(
        f"nothing gives the levels of {model.suitability}: give a --pore-table, or fit them with "
        f"`catcaller simulate DATASET -o {model.path / SIGNAL_MODEL}`"
    )


def prepare(
    inputs: Sequence[Path],
    output: Path,
    *,
    reference: Path | None = None,
    calls: Path | None = None,
    model: str = "fast",
    pore_table: Path | None = None,
    min_identity: float = DEFAULT_MIN_IDENTITY,
    compact: bool = False,
    force_model: bool = False,
    chemistry: str | None = None,
    threads: int = 0,
    on_progress: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    models, cores, tally = find_models(model), Settings(threads=threads).cores, Tally()

    def on_skip(item: Skipped) -> None:
        log_skipped(item)
        tally.rejected[labelling.UNREADABLE] += max(item.reads, 1)

    with ExitStack() as stack:
        if any(map(is_bonito_folder, inputs)):
            if chemistry is None or len(inputs) > 1:
                raise UsageError(
                    "give one folder of Bonito's arrays and, as they do not record it, --chemistry"
                )
            tally.suitability = Suitability.parse(chemistry)
            chosen = nearest_model(models, tally.suitability.pore)
            if not (pore_table or force_model or chosen.suitability.covers(tally.suitability)):
                raise UsageError(
                    f"the model is for {chosen.suitability}: give a --pore-table or a model for "
                    f"{chemistry}"
                )
            jobs = labelling.bonito_jobs(inputs[0], _levels(pore_table, chosen), tally)
        else:
            if reference is None:
                raise UsageError("raw reads need a --reference")
            aligner = load_aligner(reference, **labelling.seeds_for(min_identity))
            reads: Iterator[Read] = open_reads(inputs, on_skip=on_skip)
            if (first := next(reads, None)) is None:
                raise InputError("no read could be read")
            reads = chain([first], reads)
            chosen = nearest_model(models, first.run and first.run.chemistry.pore)
            levels = _levels(pore_table, chosen)
            if calls:
                called = calls_from_file(reads, calls)
                if not (force_model or pore_table):
                    called = only_for(chosen.suitability, called, tally)
            else:
                caller = Basecaller(
                    chosen.path, threads=threads, force_model=force_model, trim=False, split=False
                )
                called = calls_from_model(reads, stack.enter_context(caller), tally)
            jobs = labelling.read_jobs(called, aligner, levels, tally, min_identity)
        shown = (on_progress(tally) or job for job in jobs)
        labelling.write_dataset(output, shown, tally, cores, compact)
    return tally
