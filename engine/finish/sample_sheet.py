"""Sample sheets in MinKNOW's format: which barcodes a run has, and their aliases."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, UsageError
from ..reads import RunInfo
from ..support.user_files import Row, column_name, read_rows
from .kits import SAFE_NAME, Kit, canonical_kit_name, kit_names

logger = logging.getLogger(__name__)

USED_COLUMNS = {"barcode", "alias", "type", "kit", "flow_cell_id", "position_id"}
RUN_COLUMNS = {"experiment_id", "sample_id", "flow_cell_product_code", "protocol_run_id"}
"""MinKNOW's others, which describe the run."""


@dataclass(frozen=True)
class Sample:
    line: int
    kit: str
    barcode: str
    alias: str
    sample_type: str
    flow_cell_id: str
    position_id: str

    def applies_to(self, run: RunInfo) -> bool:
        """By flow cell, else by position. A run that states neither cannot be ruled out."""
        for own, stated in (
            (self.flow_cell_id, run.flow_cell_id),
            (self.position_id, run.device_id),
        ):
            if own and stated:
                return own == stated.upper()
        return True


def _table(path: Path) -> tuple[list[str], list[Row]]:
    """The columns' names, and the rows under them."""
    rows = read_rows(path, "barcode", comments=True)
    names = ([column_name(cell.lstrip("# ")) for cell in cells] for _, cells in rows)
    start, header = next(((n, row) for n, row in enumerate(names) if "barcode" in row), (None, []))
    if start is None:
        raise InputError(f"{path} has no header row with a 'barcode' column")
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(
            f"{path}, line {rows[start][0]}: the column '{min(repeated)}' is there twice"
        )
    return header, rows[start + 1 :]


def _kits_in(row: dict[str, str]) -> set[str]:
    """MinKNOW lists the sequencing kit too, which may have no barcodes."""
    named = map(canonical_kit_name, re.findall(r"[^\s,;]+", row.get("kit", "")))
    return set(named).intersection(kit_names())


def kits_in_sheet(path: Path) -> list[str]:
    header, rows = _table(path)
    used = (cells for _, cells in rows if not cells[0].startswith("#"))
    named = {kit for cells in used for kit in _kits_in(dict(zip(header, cells, strict=False)))}
    if not named:
        raise UsageError(f"{path} names no known barcoding kit in a 'kit' column: give --kit-name")
    return sorted(named)


def read_sample_sheet(path: Path, kits: list[Kit]) -> list[Sample]:
    header, rows = _table(path)
    if unused := [name for name in header if name not in {"", *USED_COLUMNS, *RUN_COLUMNS}]:
        logger.warning("%s: these columns are not used: %s", path, ", ".join(unused))
    samples: dict[tuple[str, ...], Sample] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        if cells[0].startswith("#"):
            if any(cells[1:]):
                logger.warning("%s, line %d: left out, as it starts with #", path, line)
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header")
            sample = _sample(line, dict(zip(header, cells, strict=False)), kits)
            earlier = samples.setdefault(
                (sample.kit, sample.barcode, sample.flow_cell_id, sample.position_id), sample
            )
            if earlier.alias != sample.alias:
                raise ValueError(f"{sample.barcode} has another alias on line {earlier.line}")
            if earlier.sample_type != sample.sample_type:
                raise ValueError(f"{sample.barcode} has another type on line {earlier.line}")
            # Their folders would be one on a disk that ignores case.
            if spellings.setdefault(sample.alias.lower(), sample.alias) != sample.alias:
                raise ValueError(f"the alias '{sample.alias}' differs from another only in case")
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
    if not samples:
        raise InputError(f"{path} lists no samples")
    return list(samples.values())


def _kit_of(row: dict[str, str], barcode: str, kits: list[Kit]) -> Kit:
    asked, named = " and ".join(kit.name for kit in kits), _kits_in(row)
    is_checked = named and kits[0].name in kit_names()
    if not (kits := [kit for kit in kits if kit.name in named or not is_checked]):
        raise ValueError(f"its kit is {min(named)}, but the kit asked for is {asked}")
    having = [kit for kit in kits if barcode in kit.ends[0].barcodes or barcode in kit.unlisted]
    if not having:
        names = " or ".join(kit.name for kit in kits)
        raise ValueError(f"'{row.get('barcode', '')}' is not a barcode of {names}")
    if len(having) > 1:
        raise ValueError(f"several of the kits have a {barcode}: name one in the 'kit' column")
    if barcode in having[0].unlisted:
        raise ValueError(
            f"the sequence of {barcode} is not public: give it with --barcode-sequences"
        )
    return having[0]


def _sample(line: int, row: dict[str, str], kits: list[Kit]) -> Sample:
    text, alias = row.get("barcode", ""), row.get("alias", "")
    number = re.fullmatch(r"(?:barcode|bc|nb|rb|bp)?[ _]?(\d+)(?:[.,]0+)?", text, re.I)
    barcode = f"barcode{int(number[1]):02}" if number else ""
    kit = _kit_of(row, barcode, kits)
    if alias and not re.fullmatch(SAFE_NAME, alias):
        raise ValueError(f"the alias '{alias}' must be at most 40 of A-Z, a-z, 0-9, _ and -")
    if re.fullmatch(r"barcode\d+|unclassified", alias, re.I) and alias != barcode:
        raise ValueError(f"the alias '{alias}' would be taken for another barcode's folder")
    places = (row.get(key, "").upper() for key in ("flow_cell_id", "position_id"))
    return Sample(line, kit.name, barcode, alias, column_name(row.get("type", "")), *places)
