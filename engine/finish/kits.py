"""Barcode kits: the shipped ones, and custom arrangements."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from ...ext.edits import IUPAC, MAX_PATTERN
from ..errors import InputError, UsageError, first_line
from ..support.fastx import named_sequences, reverse_complement
from ..support.user_files import read_text

MAX_BARCODE_BASES = 48
MAX_BARCODES = 10_000
SAFE_NAME = r"[A-Za-z0-9_-]{1,40}"
_ARRANGEMENT_KEYS = {
    **dict.fromkeys(("name", "kit", "barcode1_pattern", "barcode2_pattern"), str),
    **dict.fromkeys(("mask1_front", "mask1_rear", "mask2_front", "mask2_rear"), str),
    **dict.fromkeys(("first_index", "last_index"), int),
    "rear_only_barcodes": bool,
}
_KINDS = {
    str: "text in quotes",
    int: "a whole number from 0",
    float: "a number from 0 to 1",
    bool: "true or false",
    dict: "a table",
}


@dataclass(frozen=True)
class End:
    """One end of a molecule, read inwards: outer flank, barcode, inner flank."""

    outer: str
    inner: str
    barcodes: dict[str, str]


@dataclass(frozen=True)
class Scoring:
    """A custom kit's `[scoring]` table. None leaves the matter to the classifier."""

    max_barcode_penalty: int | None = None
    min_barcode_penalty_dist: int = 3
    min_separation_only_dist: int = 6
    barcode_end_proximity: int | None = None
    flank_left_pad: int | None = None
    flank_right_pad: int | None = None
    front_barcode_window: int = 175
    rear_barcode_window: int = 175
    min_flank_score: float | None = None
    midstrand_flank_score: float | None = None


@dataclass(frozen=True)
class Kit:
    name: str
    ends: tuple[End, ...]
    """One if only one end has a barcode. With two, either may come first."""
    unlisted: tuple[str, ...] = ()
    """Barcodes whose sequences are not public."""
    rear_only: bool = False
    scoring: Scoring = field(default_factory=Scoring)
    notes: tuple[str, ...] = ()
    """What the user should know of how their files were taken."""

    def sequence_of(self, barcode: str) -> str:
        """As the user gave it."""
        bases = self.ends[0].barcodes[barcode]
        return reverse_complement(bases) if self.rear_only else bases

    def identity(self) -> list[Any]:
        """All that decides a read's barcode, as plain values."""
        rules = [self.rear_only, asdict(self.scoring)]
        usual = rules == [False, asdict(Scoring())]
        return [list(vars(end).values()) for end in self.ends] + rules * (not usual)


@cache
def _catalogue() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def kit_names() -> list[str]:
    return sorted(name for entry in _catalogue()["arrangements"] for name in entry["kits"])


def canonical_kit_name(name: str) -> str:
    return re.sub(r"[._\s]", "-", name.strip().upper())


def _bases(text: str, what: str) -> str:
    if not set(bases := text.upper().replace("U", "T")) <= IUPAC.keys():
        raise ValueError(f"{what} is not a DNA sequence")
    return bases


def _record_names(entry: dict[str, Any], numbers: range) -> list[dict[str, str]]:
    """For each end, the FASTA record of each barcode."""
    two_ended = "mask2_front" in entry or "mask2_rear" in entry
    if "barcode2_pattern" in entry and not two_ended:
        raise ValueError("barcode2_pattern needs mask2_front or mask2_rear")
    patterns = [entry["barcode1_pattern"], entry.get("barcode2_pattern")][: 1 + two_ended]
    for pattern in filter(None, patterns):
        if not re.fullmatch(r"[^%]*%\d{0,2}[id][^%]*", pattern):
            raise ValueError(f"the pattern '{pattern}' needs one place for a number, as in BC%02i")
    return [
        {
            f"barcode{number:02}": (pattern or entry["barcode1_pattern"]) % number
            for number in numbers
        }
        for pattern in patterns
    ]


def _arrange(
    name: str, entry: dict[str, Any], records: list[dict[str, str]], sequences: dict[str, str]
) -> Kit:
    ends, unlisted = [], []
    for side, names in enumerate(records, 1):
        barcodes = {}
        for barcode, key in names.items():
            if len(sequences[key]) > MAX_BARCODE_BASES:
                raise ValueError(f"{key} is longer than {MAX_BARCODE_BASES} bases")
            barcodes[barcode] = _bases(sequences[key], key)
        unlisted = [barcode for barcode, sequence in barcodes.items() if not sequence]
        outer, inner = (
            _bases(entry.get(key, ""), key) for key in (f"mask{side}_front", f"mask{side}_rear")
        )
        ends.append(
            End(outer, inner, {barcode: bases for barcode, bases in barcodes.items() if bases})
        )
    owners: dict[frozenset[str], str] = {}
    for barcode in ends[0].barcodes:
        marks = frozenset(end.outer + end.barcodes[barcode] + end.inner for end in ends)
        if (other := owners.setdefault(marks, barcode)) != barcode:
            raise ValueError(f"{other} and {barcode} have the same sequences")
    return Kit(name, tuple(ends), tuple(unlisted))


def _check_table(table: dict[str, Any], kinds: Mapping[str, type], where: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            nearest = difflib.get_close_matches(key, kinds, 1, 0)[0]
            raise ValueError(f"{where} has no key '{key}'; the nearest is {nearest}")
        kind = kinds[key]
        right = type(value) is kind or (kind is float and type(value) is int)
        if not right or (kind is int and value < 0) or (kind is float and not 0 <= value <= 1):
            raise ValueError(f"{key} must be {_KINDS[kind]}")


def _scoring(table: dict[str, Any], ends: tuple[End, ...]) -> Scoring:
    kinds = {key.name: float if key.name.endswith("score") else int for key in fields(Scoring)}
    _check_table(table, kinds, "[scoring]")
    if "max_barcode_penalty" in table:
        # A penalty means little without the flanks that it counts, so take those it was set for.
        table = {"flank_left_pad": 5, "flank_right_pad": 10} | table
    for end in ends:
        flanks = {"flank_left_pad": end.outer, "flank_right_pad": end.inner}
        pads = sum(min(table.get(key, 0), len(flank)) for key, flank in flanks.items())
        if pads + max(map(len, end.barcodes.values())) > MAX_PATTERN:
            raise ValueError(
                f"a barcode, flank_left_pad and flank_right_pad come to over {MAX_PATTERN} bases"
            )
    return Scoring(**table)


def _unused(own: dict[str, str], records: list[dict[str, str]], path: object) -> tuple[str, ...]:
    used = {key for names in records for key in names.values()}
    if spare := [key for key in own if key not in used]:
        return (f"{path}: {len(spare)} records are not among the kit's, such as {spare[0]}",)
    return ()


def _custom_kit(path: Path, own: dict[str, str], own_path: object) -> Kit:
    tables = tomllib.loads(read_text(path))
    _check_table(tables, {"arrangement": dict, "scoring": dict}, "the file")
    _check_table(entry := tables["arrangement"], _ARRANGEMENT_KEYS, "[arrangement]")
    numbers = range(entry["first_index"], entry["last_index"] + 1)
    if not re.fullmatch(SAFE_NAME, entry["name"]):
        raise ValueError("its name must be at most 40 of A-Z, a-z, 0-9, _ and -")
    if not 0 < len(numbers) <= MAX_BARCODES:
        raise ValueError(f"its indices must span 1 to {MAX_BARCODES} barcodes")
    records, sequences = _record_names(entry, numbers), own or _catalogue()["sequences"]
    for key in (key for names in records for key in names.values() if key not in sequences):
        advice = f" in {own_path}" if own else ": give it with --barcode-sequences"
        raise ValueError(f"there is no sequence for {key}{advice}")
    kit = _arrange(entry["name"], entry, records, sequences)
    borrowed = f"{path} came without --barcode-sequences, so its barcodes are ONT's of those names"
    kit = replace(
        kit,
        scoring=_scoring(tables.get("scoring", {}), kit.ends),
        notes=_unused(own, records, own_path) if own else (borrowed,),
    )
    if not entry.get("rear_only_barcodes"):
        return kit
    if len(records) > 1:
        raise ValueError("rear_only_barcodes does not go with mask2_front or mask2_rear")
    # The file gives this end as it is read, which is outwards.
    end, flip = kit.ends[0], reverse_complement
    barcodes = {name: flip(bases) for name, bases in end.barcodes.items()}
    return replace(kit, ends=(End(flip(end.inner), flip(end.outer), barcodes),), rear_only=True)


def _shipped_kit(name: str, entry: dict[str, Any], own: dict[str, str], own_path: object) -> Kit:
    first, last = entry["kits"][name]
    records, shipped = _record_names(entry, range(first, last + 1)), _catalogue()["sequences"]
    for key in (key for key in own if key not in shipped):
        raise ValueError(f"{own_path} has a record {key}, but its barcodes are named as BC01 is")
    kit = _arrange(name, entry, records, shipped | entry.get("replaced", {}) | own)
    return replace(kit, notes=_unused(own, records, own_path))


def load_kit(kit: str | Path, sequences_file: str | Path | None = None) -> Kit:
    given = named_sequences(Path(sequences_file)) if sequences_file else ()
    own = {record.name: record.sequence for record in given}
    name = canonical_kit_name(str(kit))
    try:
        for key in (key for key, bases in own.items() if not bases):
            raise ValueError(f"the record {key} in {sequences_file} is empty")
        for entry in _catalogue()["arrangements"]:
            if name in entry["kits"]:
                return _shipped_kit(name, entry, own, sequences_file)
        if Path(kit).exists() or Path(kit).suffix == ".toml":
            return _custom_kit(Path(kit), own, sequences_file)
    except KeyError as error:
        raise InputError(f"the kit {kit} lacks the key {error}") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot use the kit {kit}: {first_line(error)}") from error
    nearest = " or ".join(difflib.get_close_matches(name, kit_names(), 2, 0))
    raise UsageError(f"there is no kit '{kit}'. Did you mean {nearest}?")


def load_kits(kits: str | Path, sequences_file: str | Path | None = None) -> list[Kit]:
    """One kit, or several shipped ones with spaces or commas between their names."""
    names = sorted({canonical_kit_name(name) for name in re.findall(r"[^\s,]+", str(kits))})
    if not set(names) & set(kit_names()) or Path(kits).exists():
        return [load_kit(kits, sequences_file)]
    loaded = [load_kit(name, sequences_file) for name in names]
    owners: dict[str, str] = {}
    for kit in loaded:
        for end in kit.ends:
            for name, bases in end.barcodes.items():
                if (
                    other := owners.setdefault(end.outer + bases + end.inner, kit.name)
                ) != kit.name:
                    raise UsageError(f"{other} and {kit.name} both have {name}: give only one")
    return loaded


def named_arrangement(name: str | None, file: Path | None, sequences: Path | None) -> str | None:
    """The `kit` setting for Dorado's two options, which give a custom kit's name and its file."""
    if name and file and (own := load_kit(file, sequences).name) != name:
        raise UsageError(f"the kit in {file} is named {own}, not {name}")
    return str(file) if file else name
