import tomllib

import pytest
from catcaller.engine import (
    UsageError,
)
from catcaller.training.fit.recipe import preset_recipe, read_recipe_file
from helpers import (
    ROOT,
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replay = 1", "replay cannot be 1: it should be less than 1"),
        ("bach = 8", "no setting 'bach'; there are .* batch"),
        ("network.wdith = 8", "no setting 'wdith'; there are width"),
        ("batch = '8'", "batch cannot be '8': it should be a valid integer"),
        ("batch = true", "batch cannot be True"),
        ("batch = 0", "batch cannot be 0: it should be greater than 0"),
        ("minutes = 01:30:00", "minutes cannot be '01:30:00'"),
        ("learning_rate = nan", "learning_rate cannot be nan"),
        ("validation_fraction = 3", "validation_fraction cannot be 3"),
        ("optimiser = 'sgd'", "it should be 'muon', 'soap' or 'adam'"),
        ("window_frames = 100", "multiple of 32"),
        ("augmentation.noise = -1", "augmentation.noise cannot be -1"),
        ("augmentation.noise = inf", "augmentation.noise cannot be inf"),
        ("network = 3", "network cannot be 3"),
        ("network.width = 33", "break a rule: half the width"),
        ("network.kernels = [5.0]", "network.kernels cannot be 5.0"),
        ("network.kernels = [-5]", "kernels are from 1 up"),
        ("weights.a = '1'", "weights.a cannot be '1'"),
        ("weights.fitted.npz = 1", "a name with a dot needs quotes"),
    ],
)
def test_a_wrong_setting_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        preset_recipe("fast").changed(tomllib.loads(text))


@pytest.mark.parametrize(
    "path", sorted((ROOT / "models" / "recipes").glob("*.toml")), ids=lambda path: path.name
)
def test_the_committed_recipes_are_valid(path):
    changes = read_recipe_file(path)
    recipe = preset_recipe(changes.pop("preset", "fast")).changed(changes)
    assert recipe.steps or recipe.minutes
