"""Dorado's ways of naming a model: a tier with a version, and a name within a folder of models."""

import re
from pathlib import Path

from ..errors import ModelError, UsageError
from .catalogue import shipped_models

_TIER = re.compile(r"(fast|hac|sup)(?:@latest|@(v[\d.]+))?")
_DNA_MODEL = re.compile(r"(dna_[^@]+_(fast|hac|sup))@(v\d+(?:\.\d+)*)")
_MODIFICATION = re.compile(r"\dm[CA]|m\d[AC]|\dhmC|pseU|inosine|2Ome")


def _newest(names: list[str], tier: str, version: str | None) -> list[str]:
    """One for each chemistry."""
    matches = [m for m in map(_DNA_MODEL.fullmatch, names) if m and m[2] == tier]
    matches.sort(key=lambda match: [int(number) for number in match[3][1:].split(".")])
    return sorted({match[1]: match[0] for match in matches if version in (None, match[3])}.values())


def model_setting(name: str, directory: Path | None = None) -> str:
    """What `Settings.model` should be. The directory's models come before the shipped ones."""
    if any(map(_MODIFICATION.match, name.split(",")[1:])) and not Path(name).is_dir():
        raise UsageError(f"CATCaller does not call modified bases: give {name.split(',')[0]} alone")
    if directory and not directory.is_dir():
        raise UsageError(f"the models directory {directory} is not a folder")
    stored = [path.name for path in directory.iterdir() if path.is_dir()] if directory else []
    asked = _TIER.fullmatch(name)
    found = [name] if name in stored else _newest(stored, asked[1], asked[2]) if asked else []
    if directory and found:
        return ",".join(str(directory.resolve() / each) for each in found)
    if not asked or Path(name).is_dir():
        return name
    if not asked[2]:
        return asked[1]
    shipped = [model.name for model in shipped_models()]
    if found := _newest(shipped, asked[1], asked[2]):
        return ",".join(found)
    raise ModelError(
        f"there is no {name} in {directory or 'CATCaller'}, which downloads no models: give a "
        f"--models-directory that has it, or use a shipped one ({', '.join(shipped)})"
    )


def refuse_model_as_input(inputs: list[Path]) -> None:
    """Other basecallers take the model as their first argument."""
    name = str(inputs[0])
    if inputs[1:] and not inputs[0].exists() and (_TIER.fullmatch(name) or _DNA_MODEL.match(name)):
        raise UsageError(f"{name} is a model, not reads: give it as the model (-m {name})")
