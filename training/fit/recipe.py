"""A recipe: every setting of a training run."""

import tomllib
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    with_config,
)

from ...engine.errors import UsageError, first_line
from ...engine.support.user_files import read_text
from ...network import PRESETS, NetworkConfig
from ..data.sampling import Augmentation
from ..schema import checked


@with_config(allow_inf_nan=False)
@dataclass(frozen=True)
class Recipe:
    network: NetworkConfig
    preset: str = ""
    """The preset that the settings began as, if any."""
    steps: NonNegativeInt = 0
    minutes: NonNegativeFloat = 0.0
    """The run ends at whichever budget comes first; 0 is no limit."""
    batch: PositiveInt = 32
    """Windows a step, over all processes."""
    window_frames: PositiveInt = 256
    optimiser: Literal["muon", "soap", "adam"] = "muon"
    schedule: Literal["linear", "paper"] = "linear"
    learning_rate: PositiveFloat = 8e-3
    weight_decay: NonNegativeFloat = 0.03
    warmup_steps: PositiveInt = 50
    decay_fraction: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The last part of the budget, over which the linear schedule falls."""
    final_share: Annotated[float, Field(ge=0, le=1)] = 0.01
    """The share of the learning rate that is left at the end, for a later stage to go on from."""
    precision: Literal["mixed", "fp32"] = "mixed"
    compile: bool = False
    seed: NonNegativeInt = 0
    validation_fraction: Annotated[float, Field(ge=0, lt=0.999)] = 0.03
    validation_windows: PositiveInt = 256
    checkpoint_steps: PositiveInt = 1000
    augmentation: Augmentation = field(default_factory=Augmentation)
    weights: dict[str, NonNegativeFloat] = field(default_factory=dict)
    """By file name. A dataset that is not listed weighs its size in millions of samples."""
    replay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of windows simulated from the starting model's own signal model, which keeps it
    from forgetting. It applies where that model has one, for the chemistry being trained."""
    teacher: str = ""
    """A model whose calls, with their doubts, are learned beside the labels."""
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
            recipe = checked(Recipe, _merged(self.to_dict(), changes))
        except ValueError as error:
            raise UsageError(f"in the recipe, {error}") from error
        if min(recipe.network.kernels, default=0) < 1 or not 0 <= recipe.network.dropout < 1:
            raise UsageError("a network's kernels are from 1 up, and its dropout from 0 to under 1")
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


def _merged(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for name, value in changes.items():
        if name not in settings:
            raise ValueError(f"there is no setting '{name}'; there are {', '.join(settings)}")
        partial = name in ("network", "augmentation") and isinstance(value, dict)
        settings[name] = _merged(settings[name], value) if partial else value
    return settings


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
