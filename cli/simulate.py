"""catcaller simulate"""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..engine import OutputError, UsageError
from ..engine.chemistry import Suitability
from ..engine.model import SIGNAL_MODEL, find_models, nearest_model
from . import options
from .console import logger, progress_bar


def simulate(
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

    from ..training.dataset import Dataset
    from ..training.pores import load_pore_table
    from ..training.signal_model import SignalModel
    from ..training.simulation.fit import fit_signal_model
    from ..training.simulation.writing import write_simulated_dataset, write_simulated_reads

    if threads > 0:
        torch.set_num_threads(threads)
    if output.suffix == ".npz" and output.exists():
        raise OutputError(f"{output} already exists: choose another name, or remove it")
    if dataset_samples and reference:
        raise UsageError("a simulated dataset has random sequence: --reference is for reads")
    table = load_pore_table(pore_table) if pore_table else None
    if sources and len(sources) == 1 and sources[0].is_file() and not table:
        model = SignalModel.load(sources[0])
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
        model = model.retimed(Suitability.parse(chemistry))
    if output.suffix == ".npz":
        model.save(output)
        logger.info(f"wrote a signal model of {model.suitability} to {output}")
    elif dataset_samples:
        write_simulated_dataset(model, output, math.ceil(dataset_samples), seed)
        logger.info(f"wrote a simulated dataset of {model.suitability} to {output}")
    else:
        write_simulated_reads(model, output, reads, length, reference, seed)
        logger.info(f"wrote {reads:,} simulated reads of {model.suitability} to {output}")
