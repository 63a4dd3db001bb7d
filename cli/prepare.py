"""catcaller prepare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from . import options
from .console import SKIPPED_INPUT, logger, progress_bar


def prepare(
    context: Context,
    inputs: Annotated[
        list[Path], Argument(help="Signal files and folders, or one folder of Bonito's arrays.")
    ],
    output: Annotated[
        Path, Option("-o", "--output", metavar="FOLDER", help="The dataset folder to make.")
    ],
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="The true sequence, as FASTA.")
    ] = None,
    calls: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Calls of the reads, as FASTA, FASTQ or BAM. Without them, the model calls.",
        ),
    ] = None,
    model: Annotated[
        str,
        Option(
            "-m",
            "--model",
            metavar="MODEL",
            help="The model that calls. It also gives the levels, if no pore table does.",
        ),
    ] = "fast",
    pore_table: Annotated[
        Path | None, Option(metavar="FILE", help="A table of the current that each k-mer gives.")
    ] = None,
    min_identity: Annotated[
        float,
        Option(min=0, max=1, metavar="X", help="The least identity of an alignment that is used."),
    ] = 0.72,
    compact: Annotated[
        bool, Option("--compact", help="Store 8-bit signal, at under half the size.")
    ] = False,
    force_model: Annotated[
        bool, Option("--force-model", help="Use the model even if it is not for these reads.")
    ] = False,
    chemistry: Annotated[
        str | None,
        Option(metavar="TEXT", help="Of Bonito's arrays, as PORE:HZ:SPEED: r9.4.1:4000:450."),
    ] = None,
    threads: options.Threads = 0,
) -> None:
    """Label raw reads against a reference, as a dataset to train on."""
    from ..training import prepare as workflow
    from ..training.data.labelling import UNREADABLE, is_bonito_folder

    if is_bonito := any(map(is_bonito_folder, inputs)):
        options.refuse_unused(context, "on Bonito's arrays", "reference", "calls", "min_identity")
    else:
        options.refuse_unused(context, "on raw reads, which state their own", "chemistry")
    if pore_table and (calls or is_bonito):
        case = "where the sequences and the pore table are both given"
        options.refuse_unused(context, case, "model", "force_model")
    with progress_bar() as show:
        tally = workflow.prepare(
            inputs,
            output,
            reference=reference,
            calls=calls,
            model=model,
            pore_table=pore_table,
            min_identity=min_identity,
            compact=compact,
            force_model=force_model,
            chemistry=chemistry,
            threads=threads,
            on_progress=lambda tally: show(None, f"{tally.reads:,} reads"),
        )
    for reason, count in tally.rejected.most_common():
        logger.info(f"rejected {count:,} reads: {reason}")
    logger.info(
        f"labelled {tally.kept_reads:,} of {tally.reads:,} reads and "
        f"{tally.kept_samples:,} of {tally.samples:,} samples, as {tally.suitability}"
    )
    raise Exit(SKIPPED_INPUT if tally.rejected[UNREADABLE] else 0)
