"""catcaller train"""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options
from .console import logger, progress_bar


def train(
    sources: Annotated[
        list[Path], Argument(help="Datasets, and signal models (.npz) to simulate from.")
    ],
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="FOLDER", help="The run folder to make, or to resume."),
    ],
    preset: Annotated[
        str | None, Option(metavar="NAME", help="paper, fast or hac; fast unless --init is given.")
    ] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    recipe_file: Annotated[
        Path | None,
        Option("--recipe", metavar="FILE", help="A TOML file of settings. Options override it."),
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="The budget in steps.")] = None,
    minutes: Annotated[float | None, Option(metavar="X", help="The budget in minutes.")] = None,
    batch: Annotated[
        int | None, Option(metavar="N", help="Windows a step, over all processes.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="X", help="The peak learning rate.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Of the first weights and the batches.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="Also learn from this larger model's calls.")
    ] = None,
    compile_network: Annotated[
        bool, Option("--compile", help="Use torch.compile: a minute to start, then faster.")
    ] = False,
    device: Annotated[
        str, Option("-x", "--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")
    ] = "auto",
    threads: options.Threads = 0,
) -> None:
    """Train a model, or fine-tune one."""
    from ..training import train as workflow

    leader = os.environ.get("RANK", "0") == "0"
    with progress_bar(leader) as show:
        state = workflow.train(
            sources,
            output,
            preset=preset,
            init=init,
            recipe_file=recipe_file,
            device=device,
            threads=threads,
            on_progress=lambda now: show(now.fraction, f"step {now.step:,}, loss {now.loss:.3f}"),
            steps=steps,
            minutes=minutes,
            batch=batch,
            learning_rate=learning_rate,
            seed=seed,
            teacher=teacher,
            compile=compile_network or None,
        )
    if leader:
        logger.info(f"trained {state.step:,} steps; next: catcaller export {output} -o MODEL")
