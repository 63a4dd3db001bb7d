"""catcaller simulate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from . import options
from .console import logger, progress_bar


def simulate(
    context: Context,
    output: Annotated[
        Path,
        Option(
            "-o",
            "--output",
            metavar="PATH",
            help="A folder for simulated reads, or a .npz file for the signal model itself.",
        ),
    ],
    sources: Annotated[
        list[Path] | None,
        Argument(
            help="Datasets to fit, or one signal model. The default is the shipped R9.4.1 one."
        ),
    ] = None,
    pore_table: Annotated[
        Path | None,
        Option(metavar="FILE", help="Take the levels from this table; datasets then refine it."),
    ] = None,
    chemistry: Annotated[
        str | None,
        Option(metavar="TEXT", help="What to simulate, as PORE:HZ:SPEED: r10.4.1:5000:400."),
    ] = None,
    reference: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw reads from this FASTA file instead of at random."),
    ] = None,
    reads: Annotated[
        int, Option("-n", "--reads", metavar="N", help="How many reads to write.")
    ] = 100,
    length: Annotated[int, Option(metavar="N", help="The mean read length in bases.")] = 3000,
    dataset_samples: Annotated[
        float,
        Option(
            min=0, metavar="N", help="Write a labelled dataset of this many samples, not reads."
        ),
    ] = 0,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="The same seed gives the same signal.")
    ] = 0,
    steps: Annotated[
        int,
        Option(
            min=1, metavar="N", help="The most training steps in a fit; 2,000 take about a minute."
        ),
    ] = 3000,
    threads: options.Threads = 0,
) -> None:
    """Fit a model of a pore's signal, or simulate reads."""
    from ..training import simulate as workflow

    of_reads, written = ("reference", "reads", "length"), f"{reads:,} simulated reads"
    if output.suffix == ".npz":
        written = "a signal model"
        options.refuse_unused(context, "on a signal model", *of_reads, "dataset_samples", "seed")
    elif dataset_samples:
        written = "a simulated dataset"
        options.refuse_unused(context, "on a dataset, whose sequence is random", *of_reads)
    if stored := any(map(Path.is_file, sources or ())):
        options.refuse_unused(context, "on a signal model, which has its levels", "pore_table")
    if stored or not sources:
        options.refuse_unused(context, "without datasets to fit", "steps")
    with progress_bar(bool(sources) and not stored) as show:
        model = workflow.simulate(
            sources or (),
            output,
            pore_table=pore_table,
            chemistry=chemistry,
            reference=reference,
            reads=reads,
            length=length,
            dataset_samples=dataset_samples,
            seed=seed,
            steps=steps,
            threads=threads,
            on_progress=lambda done: show(done, "fitting"),
        )
    logger.info(f"wrote {written} of {model.suitability} to {output}")
