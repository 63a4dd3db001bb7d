"""All that `catcaller train` does: settles the recipe and the starting model, and trains."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..engine import Settings, UsageError
from ..engine.backends.torch_network import load_network
from ..engine.models.catalogue import find_models
from .fit import trainer
from .fit.checkpoints import LATEST, Checkpoint
from .fit.recipe import Recipe, fine_tuning_recipe, preset_recipe, read_recipe_file

DEFAULT_STEPS, DEFAULT_FINE_TUNING_STEPS = 20_000, 1000


def train(
    sources: Sequence[Path],
    output: Path,
    *,
    preset: str | None = None,
    init: str | None = None,
    recipe_file: Path | None = None,
    device: str = "auto",
    threads: int = 0,
    on_progress: Callable[[trainer.Status], None] = lambda status: None,
    **settings: Any,
) -> Checkpoint:
    """`settings` are a recipe's. Those that are not None override the file's."""
    if threads:
        torch.set_num_threads(Settings(threads=threads).cores)
    changes = read_recipe_file(recipe_file) if recipe_file else {}
    file_preset = str(changes.pop("preset", ""))
    preset = preset or file_preset
    if preset and init:
        raise UsageError("choose a preset or --init, not both")
    start = None
    if init:
        model, *others = find_models(init)
        if others and "," in init:
            raise UsageError("--init takes one model")
        start = trainer.Start(model, load_network(model))
        recipe = fine_tuning_recipe(start.network.config, model.training["window_frames"])
    else:
        recipe = preset_recipe(preset or "fast")
    if (output / LATEST).is_file():
        # What is left unsaid is as the run had it, whatever the defaults are by now.
        stored = Checkpoint.load(output / LATEST).recipe
        recipe = Recipe.from_dict(stored | ({"preset": preset} if preset else {}))
    elif changes.keys().isdisjoint(trainer.BUDGETS):
        changes["steps"] = DEFAULT_FINE_TUNING_STEPS if init else DEFAULT_STEPS
    given = {name: value for name, value in settings.items() if value is not None}
    if not given.keys().isdisjoint(trainer.BUDGETS):
        changes |= dict.fromkeys(trainer.BUDGETS, 0)
    changes |= given
    recipe = recipe.changed(changes)
    recipe.refuse_unused(changes)
    return trainer.train(sources, output, recipe, start, device, on_progress)
