"""Sample sheets in MinKNOW's format: which barcodes a run has, and their aliases."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..reads import RunInfo
from ..support.user_files import column_name, read_rows
from .kits import SAFE_NAME, Kit, canonical_kit_name, kit_names

logger = logging.getLogger(__name__)

USED_COLUMNS = {"barcode", "alias", "type", "kit", "flow_cell_id", "position_id"}
RUN_COLUMNS = {"experiment_id", "sample_id", "flow_cell_product_code", "protocol_run_id"}
"""MinKNOW's others, which describe the run."""


@dataclass(frozen=True)
class Sample:
    line: int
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


def read_sample_sheet(path: Path, kit: Kit) -> list[Sample]:
    rows = read_rows(path, "barcode", comments=True)
    names = ([column_name(cell.lstrip("# ")) for cell in cells] for _, cells in rows)
    start, header = next(((n, row) for n, row in enumerate(names) if "barcode" in row), (None, []))
    if start is None:
        raise InputError(f"{path} has no header row with a 'barcode' column")
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise InputError(
            f"{path}, line {rows[start][0]}: the column '{min(repeated)}' is there twice"
        )
    if unused := [name for name in header if name not in {"", *USED_COLUMNS, *RUN_COLUMNS}]:
        logger.warning("%s: these columns are not used: %s", path, ", ".join(unused))
    samples: dict[tuple[str, str, str], Sample] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows[start + 1 :]:
        if cells[0].startswith("#"):
            if any(cells[1:]):
                logger.warning("%s, line %d: left out, as it starts with #", path, line)
            continue
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header")
            sample = _sample(line, dict(zip(header, cells, strict=False)), kit)
            earlier = samples.setdefault(
                (sample.barcode, sample.flow_cell_id, sample.position_id), sample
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


def _sample(line: int, row: dict[str, str], kit: Kit) -> Sample:
    text, alias = row.get("barcode", ""), row.get("alias", "")
    number = re.fullmatch(r"(?:barcode|bc|nb|rb|bp)?[ _]?(\d+)(?:[.,]0+)?", text, re.I)
    barcode = f"barcode{int(number[1]):02}" if number else ""
    if barcode in kit.unlisted:
        raise ValueError(
            f"the sequence of {barcode} is not public: give it with --barcode-sequences"
        )
    if barcode not in kit.ends[0].barcodes:
        raise ValueError(f"'{text}' is not a barcode of {kit.name}")
    named = {canonical_kit_name(name) for name in row.get("kit", "").split()} & set(kit_names())
    if named and kit.name in kit_names() and kit.name not in named:
        raise ValueError(f"its kit is {min(named)}, but the kit asked for is {kit.name}")
    if alias and not re.fullmatch(SAFE_NAME, alias):
        raise ValueError(f"the alias '{alias}' must be at most 40 of A-Z, a-z, 0-9, _ and -")
    if re.fullmatch(r"barcode\d+|unclassified", alias, re.I) and alias != barcode:
        raise ValueError(f"the alias '{alias}' would be taken for another barcode's folder")
    places = (row.get(key, "").upper() for key in ("flow_cell_id", "position_id"))
    return Sample(line, barcode, alias, column_name(row.get("type", "")), *places)
