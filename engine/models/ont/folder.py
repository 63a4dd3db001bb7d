"""Describes a Dorado folder, or one that `export` converted, as a model."""

import re
import tomllib
from pathlib import Path
from typing import Any

from ...errors import ModelError, first_line
from ..chemistry import SLOW_MOTOR, SLOW_MOTOR_SPEED, USUAL_SPEEDS, Suitability
from ..qualities import Calibration
from ..signal_rules import MED_MAD, PICOAMPS, QUANTILE, Quantiles, SignalRules
from . import CONFIG, OntModel
from .config import Config, other_kind, read_config
from .encoder import describe_layers

NAME = r"(?:res_)?dna_(r\d+(?:\.\d+)*)[_@][a-z0-9_.@-]+"
EXAMPLE_NAME = "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
MAX_CONFIG_BYTES = 100_000
WINDOW_FRAMES, OVERLAP_FRAMES = 1000, 40
CONSENSUS_PATHS, CONSENSUS_SIZE = 64, 256
"""Beside an LSTM of this size, the consensus of that many paths takes little of the time."""
CALIBRATION = Calibration(1.0, 2.0)
"""Measured with the R10.4.1 `hac`. A configuration's [qscore] is for Dorado's own search: with
ours, it would report 2 less than the truth."""
R10_OPENINGS = {PICOAMPS: (3.3, 4.2), QUANTILE: (2.85, 3.6)}
"""`open_pore` and `clear_opening`. R10's levels are further apart than R9's, so in scaled units its
open pore is lower: 4.5 by pA, where a strand can dwell at up to 4.1."""


def read_table(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ValueError("it is too large for a configuration")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {first_line(error)}") from error


def name_of(folder: Path) -> str:
    """Without what a browser or a file manager adds to a second copy."""
    return re.sub(r"( ?\(\d+\)|( -)? copy( \d+)?)$", "", folder.name.lower())


def _suitability(name: str, config: Config) -> Suitability:
    if not (named := re.fullmatch(NAME, name)):
        raise ValueError(
            f"only its name can say what reads it is for, and '{name}' is not like {EXAMPLE_NAME}: "
            "rename the folder, or convert it with `catcaller export --name`"
        )
    pore = "r9.4.1" if named[1] == "r9.4" else named[1]
    if stated := re.search(r"_(\d{2,4})bps", name):
        speed = int(stated[1])
    else:
        speed = SLOW_MOTOR_SPEED if re.search(SLOW_MOTOR, name.upper()) else USUAL_SPEEDS.get(pore)
    return Suitability("dna", pore, speed, (float(config.run_info.sample_rate),))


def _signal_rules(config: Config, pore: str) -> SignalRules:
    method = config.scaling.strategy or (MED_MAD if pore == "r9.4.1" else QUANTILE)
    rules: dict[str, Any] = {}
    if method == PICOAMPS:
        standard = config.standardisation
        if not standard.standardise or standard.mean is None or standard.stdev is None:
            raise ValueError("its signal is in pA, but [standardisation] gives no mean and stdev")
        rules["standard"] = standard.mean, standard.stdev
    elif method == QUANTILE:
        given = config.normalisation
        if given.quantile_a >= given.quantile_b:
            raise ValueError("quantile_a is not below quantile_b")
        rules["quantiles"] = Quantiles(
            given.quantile_a, given.quantile_b, given.shift_multiplier, given.scale_multiplier
        )
    if pore.startswith("r10") and method in R10_OPENINGS:
        rules["open_pore"], rules["clear_opening"] = R10_OPENINGS[method]
        rules["long_openings"] = False
    return SignalRules(method, mirrored=True, **rules)


def describe(path: Path, name: str, table: dict[str, Any], converted: bool = False) -> OntModel:
    """`table` is the configuration. The weights are not looked at."""
    if kind := other_kind(table, name):
        raise ModelError(
            f"{path} is {kind}, which CATCaller does not run: it runs ONT's LSTM models for DNA "
            f"(such as {EXAMPLE_NAME})"
        )
    try:
        config, listed = read_config(table)
        layers, suitability = describe_layers(listed), _suitability(name, config)
        rules = _signal_rules(config, suitability.pore or "")
    except ValueError as error:
        raise ModelError(f"cannot use the model in {path}: {first_line(error)}") from error
    stem = sum(layer.outputs for layer in layers.convolutions[:-1]) * layers.stride
    return OntModel(
        path,
        name,
        tier="custom",
        suitability=suitability,
        precision="fp32",
        head="crf",
        signal=rules,
        rescaler=False,
        consensus=CONSENSUS_PATHS if layers.size >= CONSENSUS_SIZE else 0,
        stride=layers.stride,
        window=WINDOW_FRAMES * layers.stride,
        overlap=OVERLAP_FRAMES * layers.stride,
        length_step=layers.stride,
        scores_per_frame=5 * layers.states,
        activations=8 * layers.size + 2 * stem + 8 * layers.states,
        calibration=CALIBRATION,
        network={"kind": "lstm", "history": layers.history},
        training={},
        layers=layers,
        config=table,
        converted=converted,
    )


def named_path(folder: Path) -> Path:
    """Where links lead, unless only the link has a model's name."""
    paths = folder.resolve(), folder.absolute()
    return next((path for path in paths if re.fullmatch(NAME, name_of(path))), paths[0])


def load_dorado(folder: Path) -> OntModel:
    path = named_path(folder)
    table = read_table(path / CONFIG)
    if is_bonito(path) and not other_kind(table, name_of(path)):
        raise ModelError(
            f"{path} is a Bonito training folder: convert it with `catcaller export` first"
        )
    return describe(path, name_of(path), table)


def is_bonito(folder: Path) -> bool:
    return any(folder.glob("weights_*.tar")) and not any(folder.glob("*.tensor"))
