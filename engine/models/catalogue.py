"""The shipped models, and how a name, a tier or a folder finds its models."""

import re
from pathlib import Path

from ..errors import ModelError
from .description import DESCRIPTION, Model
from .ont import CONFIG

SHIPPED = Path(__file__).resolve().parents[2] / "models"
DEFAULT_PORE = "r9.4.1"


def shipped_models() -> list[Model]:
    """The default pore's come first."""
    models = (Model.load(path.parent) for path in SHIPPED.glob(f"*/{DESCRIPTION}"))
    return sorted(models, key=lambda model: (model.suitability.pore != DEFAULT_PORE, model.name))


def successor_of(name: str) -> Model | None:
    """The shipped model that has taken the place of the one of this name."""
    family = name.partition("@")[0]
    others = (model for model in shipped_models() if model.name != name)
    return next((model for model in others if model.name.startswith(f"{family}@")), None)


def _open(folder: Path) -> Model:
    if (folder / CONFIG).is_file() and not (folder / DESCRIPTION).exists():
        from .ont.folder import load_dorado

        return load_dorado(folder)
    return Model.load(folder.resolve())


def _find(name: str | Path) -> list[Model]:
    shipped = shipped_models()
    if named := [model for model in shipped if name in (model.tier, model.name)]:
        return named
    if name and Path(name).is_dir():
        return [_open(Path(name))]
    if successor := successor_of(str(name)):
        raise ModelError(
            f"{name} is not shipped with this version: use {successor.tier}, which is now "
            f"{successor.name}, or give the path of a copy of its folder"
        )
    if re.search(r"dna_r[\d.]+_e8.*_(fast|hac|sup)@v", Path(name).name):
        raise ModelError(f"{name} is no folder: download and unzip ONT's model first")
    tiers = ", ".join(sorted({model.tier for model in shipped}))
    raise ModelError(f"'{name}' is neither a model folder nor a shipped model ({tiers})")


def find_models(name: str | Path) -> list[Model]:
    """Those of a tier, a shipped model's name or a folder, or of several of these with commas
    between them. Where several suit a read, the first is used."""
    names = name.split(",") if isinstance(name, str) and not Path(name).is_dir() else [name]
    models: dict[str, Model] = {}
    for model in (model for each in names for model in _find(each)):
        if (first := models.setdefault(model.name, model)).path != model.path:
            raise ModelError(f"{first.path} and {model.path} are both named {model.name}")
    return list(models.values())


def nearest_model(models: list[Model], pore: str | None) -> Model:
    return next((model for model in models if model.suitability.pore == pore), models[0])
