"""catcaller prepare"""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from ..engine import Basecaller, InputError, Read, Settings, Skipped, UsageError, open_reads
from ..engine.finish.align import load_aligner
from ..engine.models.catalogue import find_models, nearest_model
from ..engine.models.chemistry import Suitability
from ..engine.readers import log_skipped
from . import options
from .console import SKIPPED_INPUT, logger, progress_bar


def prepare(
    context: Context,
    inputs: Annotated[
        list[Path], Argument(help="Signal files and folders, or one folder of Bonito's arrays.")
    ],
    output: Annotated[Path, Option("-o", "--output", help="The dataset folder to make.")],
    reference: Annotated[Path | None, Option(help="The true sequence, as FASTA.")] = None,
    calls: Annotated[
        Path | None,
        Option(help="Calls of the reads, as FASTA, FASTQ or BAM. Without them, the model calls."),
    ] = None,
    model: Annotated[
        str,
        Option(
            "-m",
            "--model",
            help="The model that calls, and re-squiggles if there is no pore table.",
        ),
    ] = "fast",
    pore_table: Annotated[
        Path | None, Option(help="Re-squiggle against these k-mer levels.")
    ] = None,
    min_identity: Annotated[
        float,
        Option(
            min=0, max=1, help="Of an alignment, for it to be used. Under 0.7, seeds are shorter."
        ),
    ] = 0.72,
    compact: Annotated[
        bool, Option("--compact", help="Store 8-bit signal, at under half the size.")
    ] = False,
    force_model: Annotated[
        bool, Option("--force-model", help="Use the model even if it is not for these reads.")
    ] = False,
    chemistry: Annotated[
        str | None,
        Option(metavar="PORE:HZ:SPEED", help="What Bonito's arrays are of, as in r9.4.1:4000:450."),
    ] = None,
    threads: options.Threads = 0,
) -> None:
    """Label raw reads against a reference, as a dataset to train on."""
    from ..training.data import prepare as labelling
    from ..training.data.call_sources import calls_from_file, calls_from_model, only_for
    from ..training.data.model_scores import resquiggler_for
    from ..training.data.pores import load_pore_table
    from ..training.data.resquiggle import Resquiggler, table_resquiggler

    models, skipped, cores = find_models(model), [], Settings(threads=threads).cores
    is_bonito = any(map(labelling.is_bonito_folder, inputs))
    if is_bonito:
        options.refuse_unused(context, "on Bonito's arrays", "reference", "calls", "min_identity")
    else:
        options.refuse_unused(context, "on raw reads, which state their own", "chemistry")
    if pore_table and (calls or is_bonito):
        case = "where the sequences and the pore table are both given"
        options.refuse_unused(context, case, "model", "force_model")
    tally = labelling.Tally()

    def resquiggler_of(pore: str | None) -> Resquiggler:
        if pore_table:
            return table_resquiggler(load_pore_table(pore_table))
        return resquiggler_for(nearest_model(models, pore))

    def on_skip(item: Skipped) -> None:
        log_skipped(item)
        skipped.append(item)
        tally.rejected["unreadable"] += max(item.reads, 1)

    with ExitStack() as stack:
        show = stack.enter_context(progress_bar())
        if is_bonito:
            if chemistry is None or len(inputs) > 1:
                raise UsageError(
                    "give one folder of Bonito's arrays and, as they do not record it, --chemistry"
                )
            tally.suitability = Suitability.parse(chemistry)
            suits = nearest_model(models, tally.suitability.pore).suitability
            if not (pore_table or force_model or suits.covers(tally.suitability)):
                raise UsageError(
                    f"the model is for {suits}: give a --pore-table or a model for {chemistry}"
                )
            jobs = labelling.bonito_jobs(inputs[0], resquiggler_of(tally.suitability.pore), tally)
        else:
            if reference is None:
                raise UsageError("raw reads need a --reference")
            aligner = load_aligner(reference, **labelling.seeds_for(min_identity))
            reads: Iterator[Read] = open_reads(inputs, on_skip=on_skip)
            if (first := next(reads, None)) is None:
                raise InputError("no read could be read")
            reads = chain([first], reads)
            pore = first.run and first.run.chemistry.pore
            chosen, resquiggler = nearest_model(models, pore), resquiggler_of(pore)
            if calls:
                called = calls_from_file(reads, calls)
                if not (force_model or pore_table):
                    called = only_for(chosen.suitability, called)
            else:
                caller = Basecaller(
                    chosen.path, threads=threads, force_model=force_model, trim=False, split=False
                )
                called = calls_from_model(reads, stack.enter_context(caller))
            jobs = labelling.read_jobs(called, aligner, resquiggler, tally, min_identity)
        shown = (show(None, f"{tally.reads:,} reads") or job for job in jobs)
        labelling.write_dataset(output, shown, tally, cores, compact)
    for reason, count in tally.rejected.most_common():
        logger.info(f"rejected {count:,} reads: {reason}")
    logger.info(
        f"labelled {tally.kept_reads:,} of {tally.reads:,} reads and "
        f"{tally.kept_samples:,} of {tally.samples:,} samples, as {tally.suitability}"
    )
    raise Exit(SKIPPED_INPUT if skipped else 0)
