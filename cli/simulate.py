"""catcaller simulate"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from ..engine import OutputError, Settings, UsageError
from ..engine.models.catalogue import find_models, nearest_model
from ..engine.models.chemistry import Suitability
from ..engine.models.description import SIGNAL_MODEL
from . import options
from .console import logger, progress_bar


def simulate(
    context: Context,
    output: Annotated[
        Path,
        Option(
            "-o",
            "--output",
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
        Path | None, Option(help="Take the levels from this table; datasets then refine it.")
    ] = None,
    chemistry: Annotated[
        str | None,
        Option(metavar="PORE:HZ:SPEED", help="What to simulate, as in r10.4.1:5000:400."),
    ] = None,
    reference: Annotated[
        Path | None, Option(help="Draw reads from this FASTA file instead of at random.")
    ] = None,
    reads: Annotated[int, Option("-n", "--reads")] = 100,
    length: Annotated[int, Option(help="The mean read length in bases.")] = 3000,
    dataset_samples: Annotated[
        float,
        Option(min=0, max=1e12, help="Write a labelled dataset of this many samples, not reads."),
    ] = 0,
    seed: Annotated[int, Option(min=0)] = 0,
    steps: Annotated[
        int, Option(min=1, help="The most training steps in a fit; 2,000 take about a minute.")
    ] = 3000,
    threads: options.Threads = 0,
) -> None:
    """Fit a model of a pore's signal, or write simulated reads with their true sequences."""
    import torch

    from ..training.data.dataset import Dataset
    from ..training.data.pores import load_pore_table
    from ..training.simulation.fit import fit_signal_model
    from ..training.simulation.signal_model import SignalModel
    from ..training.simulation.writing import write_simulated_dataset, write_simulated_reads

    if threads:
        torch.set_num_threads(Settings(threads=threads).cores)
    if output.suffix == ".npz" and output.exists():
        raise OutputError(f"{output} already exists: choose another name, or remove it")
    of_reads = "reference", "reads", "length"
    if output.suffix == ".npz":
        options.refuse_unused(context, "on a signal model", *of_reads, "dataset_samples", "seed")
    elif dataset_samples:
        options.refuse_unused(context, "on a dataset, whose sequence is random", *of_reads)
    stored = [path for path in sources or () if path.is_file()]
    if stored and sources != stored[:1]:
        raise UsageError(f"give datasets to fit, or one signal model alone, such as {stored[0]}")
    if stored:
        options.refuse_unused(context, "on a signal model, which has its levels", "pore_table")
    if stored or not sources:
        options.refuse_unused(context, "without datasets to fit", "steps")
    table = load_pore_table(pore_table) if pore_table else None
    if stored:
        model = SignalModel.load(stored[0])
    elif sources:
        with progress_bar() as show:
            datasets = [Dataset(path) for path in sources]
            model = fit_signal_model(datasets, table, steps, lambda done: show(done, "fitting"))
    elif table:
        if chemistry is None:
            raise UsageError("a pore table alone needs its --chemistry")
        model = SignalModel.from_table(table, Suitability.parse(chemistry))
    else:
        pore = Suitability.parse(chemistry).pore if chemistry else None
        model = SignalModel.load(nearest_model(find_models("fast"), pore).path / SIGNAL_MODEL)
    if chemistry:
        wanted = Suitability.parse(chemistry)
        if model.suitability.pore not in (None, wanted.pore):
            raise UsageError(
                f"the signal is that of {model.suitability}, and can be retimed but not made "
                f"{wanted.pore}'s: give that pore's --pore-table, datasets or signal model"
            )
        model = model.retimed(replace(wanted, molecule=model.suitability.molecule))
    if output.suffix == ".npz":
        model.save(output)
        logger.info(f"wrote a signal model of {model.suitability} to {output}")
    elif dataset_samples:
        write_simulated_dataset(model, output, math.ceil(dataset_samples), seed)
        logger.info(f"wrote a simulated dataset of {model.suitability} to {output}")
    else:
        write_simulated_reads(model, output, reads, length, reference, seed)
        logger.info(f"wrote {reads:,} simulated reads of {model.suitability} to {output}")
