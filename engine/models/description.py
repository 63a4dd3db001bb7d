"""What the engine knows of a model, whatever its network, and how a model folder gives that."""

import hashlib
import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import ModelError, first_line
from .chemistry import Suitability
from .homopolymers import RunLengths
from .qualities import Calibration
from .signal_rules import SCALINGS, SignalRules

FORMAT_VERSION = 4
"""Version 4 adds [homopolymers], and the folders that are converted from Dorado's and Bonito's."""
DESCRIPTION, GRAPH, WEIGHTS, CARD = "model.toml", "model.onnx", "weights.safetensors", "README.md"
SIGNAL_MODEL, RESCALER = "signal_model.npz", "rescaler.onnx"
INPUT, OUTPUT, OPSET = "signal", "scores", 17
MAX_PATHS = 1024
NAME_PATTERN = r"[a-z0-9_.]+@v\d+\.\d+\.\d+"
"""The shape that downstream tools recognise in a read group."""


def _activations(table: dict[str, Any]) -> int:
    network = table["network"]
    keys = network["span"] or table["window"] // table["stride"]
    return 24 * network["width"] + 2 * network["attention_heads"] * keys


@dataclass(frozen=True)
class Model:
    """It holds no graph or weights, so it is cheap to send to another process."""

    path: Path
    name: str
    tier: str
    suitability: Suitability
    precision: str
    head: str
    signal: SignalRules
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
    activations: int
    """A generous count of the values that the network holds at once for each frame."""
    calibration: Calibration
    network: dict[str, Any]
    """For the back ends that run the network from its weights. No other stage reads it."""
    training: dict[str, Any]
    run_lengths: RunLengths | None = field(default=None, kw_only=True)

    @classmethod
    def load(cls, path: Path) -> "Model":
        try:
            table = tomllib.loads((path / DESCRIPTION).read_text("utf-8-sig"))
            if table["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{path} was made by a newer CATCaller: upgrade to use it")
            if "ont" in table:
                from .ont.folder import describe

                return describe(path, table["name"], table["ont"], converted=True)
            sizes = ("stride", "window", "overlap", "length_step", "scores_per_frame")
            plain = ("name", "tier", "precision", "head", "network", "training")
            values: dict[str, Any] = {key: table[key] for key in plain}
            values |= {key: int(table[key]) for key in sizes}
            values["signal"] = SignalRules(table["scaling"])
            values["activations"] = _activations(table)
            values["rescaler"] = table.get("rescaler", False)
            values["consensus"] = int(table.get("consensus", 0))
            if "homopolymers" in table:
                values["run_lengths"] = RunLengths.from_dict(table["homopolymers"])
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
        except (OSError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise ModelError(f"{path} is not a model folder: {first_line(error)}") from error
        for rule, holds in rules.items():
            if not holds:
                raise ModelError(f"the model in {path} breaks a rule: {rule}")
        return model

    @property
    def scaling(self) -> str:
        return self.signal.scaling

    @property
    def frames(self) -> int:
        return self.window // self.stride

    @property
    def graph(self) -> bytes:
        """In ONNX, from `INPUT` to `OUTPUT`."""
        return (self.path / GRAPH).read_bytes()

    @property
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
