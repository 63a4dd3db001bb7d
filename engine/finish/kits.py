"""Barcode kits: the shipped ones, and custom arrangements."""

import difflib
import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...ext.edits import IUPAC
from ..errors import InputError, UsageError, first_line
from ..user_files import read_text

MAX_BARCODE_BASES = 48
MAX_BARCODES = 10_000
SAFE_NAME = r"[A-Za-z0-9_-]{1,40}"


@dataclass(frozen=True)
class End:
    """One end of a molecule, read inwards: outer flank, barcode, inner flank."""

    outer: str
    inner: str
    barcodes: dict[str, str]


@dataclass(frozen=True)
class Kit:
    name: str
    ends: tuple[End, ...]
    """One if only the front has a barcode. With two, either may come first."""
    unlisted: tuple[str, ...] = ()
    """Barcodes whose sequences are not public."""


@cache
def _catalogue() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def kit_names() -> list[str]:
    return sorted(name for entry in _catalogue()["arrangements"] for name in entry["kits"])


def canonical_kit_name(name: str) -> str:
    return re.sub(r"[._\s]", "-", name.strip().upper())


def _bases(text: str, what: str) -> str:
    if not set(text.upper()) <= IUPAC.keys():
        raise ValueError(f"{what} is not a DNA sequence")
    return text.upper()


def _arrange(name: str, entry: dict[str, Any], numbers: range, sequences: dict[str, str]) -> Kit:
    ends, unlisted = [], []
    for side in (1, 2) if "mask2_front" in entry or "mask2_rear" in entry else (1,):
        pattern = entry.get(f"barcode{side}_pattern") or entry["barcode1_pattern"]
        barcodes = {}
        for number in numbers:
            if (key := pattern % number) not in sequences:
                raise ValueError(
                    f"there is no sequence for {key}: give it with --barcode-sequences"
                )
            if len(sequences[key]) > MAX_BARCODE_BASES:
                raise ValueError(f"{key} is longer than {MAX_BARCODE_BASES} bases")
            barcodes[f"barcode{number:02}"] = _bases(sequences[key], key)
        unlisted = [barcode for barcode, sequence in barcodes.items() if not sequence]
        outer, inner = (
            _bases(entry.get(key, ""), key) for key in (f"mask{side}_front", f"mask{side}_rear")
        )
        ends.append(
            End(outer, inner, {barcode: bases for barcode, bases in barcodes.items() if bases})
        )
    return Kit(name, tuple(ends), tuple(unlisted))


def _read_fasta(path: Path) -> dict[str, str]:
    records = (record.partition("\n") for record in read_text(path).split(">")[1:])
    return {"".join(title.split()[:1]): "".join(bases.split()) for title, _, bases in records}


def load_kit(kit: str | Path, sequences_file: str | Path | None = None) -> Kit:
    own = _read_fasta(Path(sequences_file)) if sequences_file else {}
    shipped = _catalogue()["sequences"]
    name = canonical_kit_name(str(kit))
    try:
        for entry in _catalogue()["arrangements"]:
            if name in entry["kits"]:
                first, last = entry["kits"][name]
                return _arrange(
                    name, entry, range(first, last + 1), shipped | entry.get("replaced", {}) | own
                )
        if Path(kit).is_file() or Path(kit).suffix == ".toml":
            entry = tomllib.loads(read_text(Path(kit)))["arrangement"]
            numbers = range(entry["first_index"], entry["last_index"] + 1)
            if not re.fullmatch(SAFE_NAME, entry["name"]):
                raise ValueError("its name must be at most 40 of A-Z, a-z, 0-9, _ and -")
            if not 0 < len(numbers) <= MAX_BARCODES or numbers.start < 0:
                raise ValueError(f"its indices must span 1 to {MAX_BARCODES} barcodes")
            return _arrange(entry["name"], entry, numbers, shipped | own)
    except KeyError as error:
        raise InputError(f"the kit {kit} lacks the key {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"cannot use the kit {kit}: {first_line(error)}") from error
    nearest = " or ".join(difflib.get_close_matches(name, kit_names(), 2, 0))
    raise UsageError(f"there is no kit '{kit}'. Did you mean {nearest}?")
