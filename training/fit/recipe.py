"""A recipe: every setting of a training run."""

import math
import tomllib
from collections.abc import Collection
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ...engine.errors import UsageError, first_line
from ...engine.support.user_files import read_text
from ...network import PRESETS, NetworkConfig
from ..data.sampling import Augmentation


@dataclass(frozen=True)
class Recipe:
    network: NetworkConfig
    preset: str = ""
    """The preset that the settings began as, if any."""
    steps: int = 0
    minutes: float = 0.0
    """The run ends at whichever budget comes first; 0 is no limit."""
    batch: int = 32
    """Windows a step, over all processes."""
    window_frames: int = 256
    optimiser: Literal["muon", "soap", "adam"] = "muon"
    schedule: Literal["linear", "paper"] = "linear"
    learning_rate: float = 8e-3
    weight_decay: float = 0.03
    warmup_steps: int = 50
    decay_fraction: float = 0.7
    """The last part of the budget, over which the linear schedule falls."""
    final_share: float = 0.01
    """The share of the learning rate that is left at the end, for a later stage to go on from."""
    precision: Literal["mixed", "fp32"] = "mixed"
    compile: bool = False
    seed: int = 0
    validation_fraction: float = 0.03
    validation_windows: int = 256
    checkpoint_steps: int = 1000
    augmentation: Augmentation = field(default_factory=Augmentation)
    weights: dict[str, float] = field(default_factory=dict)
    """By file name. A dataset that is not listed weighs its size in millions of samples."""
    replay: float = 0.0
    """The share of windows simulated from the starting model's own signal model, which keeps it
    from forgetting. It applies where that model has one, for the chemistry being trained."""
    credits: str = ""
    """Text for the model card."""

    @property
    def window(self) -> int:
        return self.window_frames * self.network.stride

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "Recipe":
        return cls(NetworkConfig.from_dict(settings["network"])).changed(settings)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def changed(self, changes: dict[str, Any]) -> "Recipe":
        """With the settings of a recipe file, whose tables may be partial."""
        try:
            recipe = _changed(self, changes)
        except (ValueError, TypeError) as error:
            raise UsageError(str(error)) from error
        counts = (recipe.batch, recipe.window_frames, recipe.warmup_steps, recipe.checkpoint_steps)
        if (
            min(*counts, recipe.validation_windows, recipe.decay_fraction, recipe.learning_rate)
            <= 0
        ):
            raise UsageError("a recipe's counts and rates must be above 0")
        for name, weight in recipe.weights.items():
            if type(weight) not in (int, float) or not 0 <= weight < math.inf:
                raise UsageError(
                    f"the weight of {name} is not a number from 0 (a name with a dot needs quotes)"
                )
        amounts = (recipe.steps, recipe.minutes, recipe.seed, recipe.weight_decay)
        if min(*amounts, *astuple(recipe.augmentation)) < 0:
            raise UsageError("budgets, seeds, weight decay and augmentation are numbers from 0 up")
        if not 0 <= recipe.validation_fraction < 0.999:
            raise UsageError("validation_fraction is a share from 0 to under 0.999")
        if recipe.decay_fraction > 1 or not 0 <= recipe.network.dropout < 1:
            raise UsageError("decay_fraction is at most 1, and dropout from 0 to under 1")
        if not 0 <= recipe.replay < 1:
            raise UsageError("replay is a share from 0 to under 1")
        if not 0 <= recipe.final_share <= 1:
            raise UsageError("final_share is from 0 to 1")
        if recipe.window % recipe.network.length_step:
            multiple = recipe.network.length_step // recipe.network.stride
            raise UsageError(f"window_frames must be a multiple of {multiple}")
        return recipe

    def refuse_unused(self, asked: Collection[str]) -> None:
        """`asked` names the settings that the user gave."""
        linear = ("learning_rate", "warmup_steps", "decay_fraction", "final_share")
        for applies, names, cause in (
            (self.schedule == "paper", linear, 'the paper\'s schedule: set schedule = "linear"'),
            (self.optimiser == "adam", ("weight_decay",), "Adam: choose another optimiser"),
        ):
            if applies and (unused := [name for name in names if name in asked]):
                raise UsageError(f"{' and '.join(unused)} would have no effect under {cause}")


def _changed(settings: Any, changes: dict[str, Any]) -> Any:
    kinds = get_type_hints(type(settings))
    checked = {}
    for name, value in changes.items():
        if name not in kinds:
            raise ValueError(f"a recipe has no setting '{name}'; it has {', '.join(kinds)}")
        kind, current = kinds[name], getattr(settings, name)
        if kind in (NetworkConfig, Augmentation) and isinstance(value, dict):
            value = _changed(current, value)
        elif isinstance(value, list) or (kind is float and type(value) is int):
            value = tuple(value) if isinstance(value, list) else float(value)
        if (
            not isinstance(value, type(current))
            or isinstance(value, bool) != isinstance(current, bool)
            or (get_origin(kind) is Literal and value not in get_args(kind))
            or (isinstance(value, float) and not math.isfinite(value))
            or (isinstance(value, tuple) and not all(type(n) is int and n > 0 for n in value))
        ):
            raise ValueError(f"the recipe's {name} cannot be {value!r}")
        checked[name] = value
    return replace(settings, **checked)


def preset_recipe(preset: str) -> Recipe:
    if preset not in PRESETS:
        raise UsageError(f"there is no preset '{preset}'; there are {', '.join(PRESETS)}")
    if preset == "paper":
        return Recipe(
            PRESETS[preset],
            preset,
            window_frames=512,
            optimiser="adam",
            schedule="paper",
            augmentation=Augmentation.none(),
        )
    return Recipe(PRESETS[preset], preset)


def fine_tuning_recipe(network: NetworkConfig, frames: int) -> Recipe:
    """Gentle enough that a small dataset does not undo what the model knows."""
    return Recipe(
        network,
        window_frames=frames,
        learning_rate=2e-4,
        warmup_steps=30,
        checkpoint_steps=250,
        replay=0.75,
    )


def read_recipe_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except ValueError as error:
        raise UsageError(f"cannot read the recipe {path}: {first_line(error)}") from error
