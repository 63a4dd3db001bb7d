"""catcaller train"""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..engine import Settings, UsageError
from ..engine.models.catalogue import find_models
from . import options
from .console import logger, progress_bar

DEFAULT_STEPS, DEFAULT_FINE_TUNING_STEPS = 20_000, 1000


def train(
    sources: Annotated[
        list[Path], Argument(help="Datasets, and signal models (.npz) to simulate from.")
    ],
    output: Annotated[Path, Option("-o", "--output", help="The run folder to make, or to resume.")],
    preset: Annotated[
        str | None, Option(help="paper, fast or hac; fast unless --init is given.")
    ] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Fine-tune this model.")] = None,
    recipe_file: Annotated[
        Path | None, Option("--recipe", help="A TOML file of settings. Options override it.")
    ] = None,
    steps: Annotated[int | None, Option(help="The budget in steps.")] = None,
    minutes: Annotated[float | None, Option(help="The budget in minutes.")] = None,
    batch: Annotated[int | None, Option(help="Windows a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    compile_network: Annotated[
        bool, Option("--compile", help="Use torch.compile: a minute to start, then faster.")
    ] = False,
    device: Annotated[str, Option("-x", "--device", help="auto, cpu, cuda or cuda:N.")] = "auto",
    threads: options.Threads = 0,
) -> None:
    """Train a model, or fine-tune one. Run it under torchrun for several GPUs or nodes."""
    import torch

    from ..engine.backends.torch_network import load_network
    from ..training.fit import recipe as recipes
    from ..training.fit import trainer
    from ..training.fit.checkpoints import LATEST, Checkpoint

    if threads:
        torch.set_num_threads(Settings(threads=threads).cores)
    changes = recipes.read_recipe_file(recipe_file) if recipe_file else {}
    file_preset = str(changes.pop("preset", ""))
    preset = preset or file_preset
    if preset and init:
        raise UsageError("choose a preset or --init, not both")
    start = None
    if init:
        model, *others = find_models(init)
        if others and "," in init:
            raise UsageError("--init takes one model")
        network = load_network(model)
        start = trainer.Start(model, network)
        recipe = recipes.fine_tuning_recipe(network.config, model.training["window_frames"])
    else:
        recipe = recipes.preset_recipe(preset or "fast")
    if (output / LATEST).is_file():
        # What the command leaves unsaid is as the run had it, whatever the defaults are by now.
        stored = Checkpoint.load(output / LATEST).recipe
        recipe = recipes.Recipe.from_dict(stored | ({"preset": preset} if preset else {}))
    elif not changes.keys() & {"steps", "minutes"}:
        changes["steps"] = DEFAULT_FINE_TUNING_STEPS if init else DEFAULT_STEPS
    if steps is not None or minutes is not None:
        changes |= {"steps": steps or 0, "minutes": minutes or 0}
    given: dict[str, Any] = {
        "batch": batch,
        "learning_rate": learning_rate,
        "seed": seed,
        "compile": compile_network or None,
    }
    changes |= {key: value for key, value in given.items() if value is not None}
    recipe = recipe.changed(changes)
    recipe.refuse_unused(changes)
    leader = os.environ.get("RANK", "0") == "0"
    with progress_bar(leader) as show:
        state = trainer.train(
            sources,
            output,
            recipe,
            start,
            device,
            lambda status: show(status.fraction, f"step {status.step:,}, loss {status.loss:.3f}"),
        )
    if leader:
        logger.info(f"trained {state.step:,} steps; next: catcaller export {output} -o MODEL")
