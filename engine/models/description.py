"""Model folders: their description, and the ones that are shipped."""

import hashlib
import re
import tomllib
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

from ..decode.search import MAX_PATHS, Calibration
from ..errors import ModelError, first_line
from ..signal.scaling import SCALINGS
from .chemistry import Suitability

FORMAT_VERSION = 3
DESCRIPTION, GRAPH, WEIGHTS, CARD = "model.toml", "model.onnx", "weights.safetensors", "README.md"
SIGNAL_MODEL, RESCALER = "signal_model.npz", "rescaler.onnx"
INPUT, OUTPUT = "signal", "scores"
SHIPPED = Path(__file__).resolve().parents[2] / "models"
DEFAULT_PORE = "r9.4.1"
NAME_PATTERN = r"[a-z0-9_.]+@v\d+\.\d+\.\d+"
"""The shape that downstream tools recognise in a read group."""


@dataclass(frozen=True)
class Model:
    path: Path
    name: str
    tier: str
    suitability: Suitability
    precision: str
    head: str
    scaling: str
    rescaler: bool
    """Whether a second, tiny graph corrects the scaling of short reads."""
    consensus: int
    """The default of the setting of that name, on the CPU."""
    stride: int
    window: int
    overlap: int
    length_step: int
    """The graph takes windows of any multiple of this, up to `window`. All are in samples."""
    scores_per_frame: int
    calibration: Calibration
    network: dict[str, Any]
    training: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Model":
        try:
            table = tomllib.loads((path / DESCRIPTION).read_text("utf-8-sig"))
            if table["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{path} was made by a newer CATCaller: upgrade to use it")
            sizes = ("stride", "window", "overlap", "length_step", "scores_per_frame")
            plain = ("name", "tier", "precision", "head", "scaling", "network", "training")
            values: dict[str, Any] = {key: table[key] for key in plain}
            values |= {key: int(table[key]) for key in sizes}
            values["rescaler"] = table.get("rescaler", False)
            values["consensus"] = int(table.get("consensus", 0))
            scale, bias = (float(table["calibration"][key]) for key in ("scale", "bias"))
            suitability = Suitability.from_dict(table["chemistry"])
            model = cls(
                path, suitability=suitability, calibration=Calibration(scale, bias), **values
            )
            rules = {
                f"scaling is {' or '.join(SCALINGS)}": model.scaling in SCALINGS,
                "the name looks like my_model@v1.0.0": re.fullmatch(NAME_PATTERN, model.name),
                f"consensus is 0 to {MAX_PATHS}": 0 <= model.consensus <= MAX_PATHS,
                "overlap is at most half the window": 0 <= 2 * model.overlap <= model.window > 0,
                "window is a multiple of length_step, and the others of stride": not (
                    model.window % model.length_step
                    or model.overlap % model.stride
                    or model.length_step % model.stride
                ),
                f"{GRAPH} is there": (path / GRAPH).is_file(),
                f"{RESCALER} is there": not model.rescaler or (path / RESCALER).is_file(),
            }
        except KeyError as error:
            raise ModelError(f"{path / DESCRIPTION} lacks the setting {error}") from error
        except (OSError, ValueError, TypeError, ZeroDivisionError) as error:
            raise ModelError(f"{path} is not a model folder: {first_line(error)}") from error
        for rule, holds in rules.items():
            if not holds:
                raise ModelError(f"the model in {path} breaks a rule: {rule}")
        return model

    @property
    def family(self) -> str:
        return self.name.partition("@")[0]

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(map(int, self.name.partition("@v")[2].split(".")))

    @property
    def frames(self) -> int:
        return self.window // self.stride

    @cached_property
    def graph(self) -> bytes:
        return (self.path / GRAPH).read_bytes()

    @cached_property
    def rescaler_graph(self) -> bytes:
        return (self.path / RESCALER).read_bytes() if self.rescaler else b""

    def pore_files(self) -> dict[str, bytes]:
        """What holds for the pore rather than the network, and so passes on to derived models."""
        names = [SIGNAL_MODEL] * (self.path / SIGNAL_MODEL).exists() + [RESCALER] * self.rescaler
        return {name: (self.path / name).read_bytes() for name in names}

    @cached_property
    def sha256(self) -> str:
        """Of all that decides a call: the description, then the graphs."""
        description = (self.path / DESCRIPTION).read_bytes()
        return hashlib.sha256(description + self.graph + self.rescaler_graph).hexdigest()


def shipped_models() -> list[Model]:
    """The default pore's come first, and the newest version of each."""
    models = (Model.load(path.parent) for path in SHIPPED.glob(f"*/{DESCRIPTION}"))
    newest = sorted(models, key=lambda model: model.version, reverse=True)
    return sorted(newest, key=lambda model: (model.suitability.pore != DEFAULT_PORE, model.family))


def _newest(models: list[Model]) -> list[Model]:
    """Earlier versions stay for those who name them, and for the runs that began with them."""
    return [next(group) for _, group in groupby(models, lambda model: model.family)]


def find_models(name: str | Path) -> list[Model]:
    """The models of a tier, the default one first; or those named, with commas; or a folder's."""
    shipped = shipped_models()
    if tier := [model for model in _newest(shipped) if model.tier == name]:
        return tier
    names = name.split(",") if isinstance(name, str) else []
    if (named := [model for model in shipped if model.name in names]) and len(named) == len(names):
        return named
    if Path(name).is_dir():
        return [Model.load(Path(name).resolve())]
    tiers = ", ".join(sorted({model.tier for model in shipped}))
    raise ModelError(f"'{name}' is neither a model folder nor a shipped model ({tiers})")


def nearest_model(models: list[Model], pore: str | None) -> Model:
    return next((model for model in models if model.suitability.pore == pore), models[0])
