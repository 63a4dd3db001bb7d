"""Works out a run's chemistry from its metadata, and whether a model is for it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..errors import InputError, UsageError

# By the flow cell's product code without "FLO-". An unlisted code stands for a pore of its own.
FLOW_CELL_PORES = {
    r"MIN106D?|MINSP6|FLG001|FLGOP1|PRO00[12]M?": "r9.4.1",
    r"MAP10[0-3]|MAP00\d": "r7.3",
    r"MIN10[45]": "r9.0",
    r"MIN107": "r9.5",
    r"MIN110": "r10.0",
    r"(MIN|FLG|PRO)111M?": "r10.3",
    r"(MIN|PRO)112M?": "r10.4",
    r"(MIN|FLG|PRO)114(M|HD)?": "r10.4.1",
    r"(MIN|PRO)004RA": "rna004",
}
# A kit decides only where no flow cell is named, since some kits ran on several pores.
KIT_PORES = {
    r"[A-Z0-9]{3}114": "r10.4.1",
    r"[A-Z]{3}112": "r10.4",
    r"LSK30[89]": "r9.5",
    r"NSK007|RAD001": "r9.0",
    r"MAP00\d": "r7.3",
    r"(LSK|NBD|RBK|PCS|PCB|DCS|MLK)1(08|09|10|11)|RAD00[234]|ULK001|(RBK|PBK|RPB|PSK)004": "r9.4.1",
    r"RBK001|RAB20[14]|16S024": "r9.4.1",
}
USUAL_SPEEDS = {"r9.4.1": 450, "r10.4.1": 400}
SLOW_MOTOR, SLOW_MOTOR_SPEED = r"SQK[-_][A-Z]{3}112|[-:_]E8[._]1(?!\d)", 250
"""Kit 12's motor, E8.1, ran on R9.4.1 as well as on R10.4."""
UNLISTED = "flo-"
RATE_TOLERANCE = 0.01
NEAR_DWELLS = (0.65, 1.85)
"""At these multiples of its own samples a base, a model still loses only a few points."""


@dataclass(frozen=True)
class Chemistry:
    """None stands for what a file does not say."""

    molecule: str = "dna"
    pore: str | None = None
    speed: int | None = None
    """Bases a second."""
    sample_rate: float | None = None
    inferred: bool = field(default=False, compare=False)
    """The pore comes from the kit alone."""

    @property
    def has_unlisted_pore(self) -> bool:
        return (self.pore or "").startswith(UNLISTED)

    @property
    def is_certain(self) -> bool:
        """Whether the metadata alone can vouch for a model."""
        return bool(self.pore and self.sample_rate) and not (
            self.inferred or self.has_unlisted_pore
        )

    def __str__(self) -> str:
        parts = [self.pore.upper() if self.pore else "", self.molecule.upper()]
        parts.append(
            f"at {self.sample_rate:g} Hz" if self.sample_rate else "of unknown sample rate"
        )
        if self.speed:
            parts.append(f"and {self.speed} bases/s")
        return " ".join(parts).strip()


@dataclass(frozen=True)
class Suitability:
    """The reads that a model or a dataset is for."""

    molecule: str
    pore: str | None
    speed: int | None
    sample_rates: tuple[float, ...]

    def __str__(self) -> str:
        rates = " or ".join(f"{rate:g}" for rate in self.sample_rates)
        speed = f" and {self.speed} bases/s" if self.speed else ""
        return f"{(self.pore or '').upper()} {self.molecule.upper()} at {rates} Hz{speed}".strip()

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> "Suitability":
        rates = tuple(map(float, table["sample_rates"]))
        return cls(table["molecule"], table.get("pore"), table.get("speed"), rates)

    @classmethod
    def parse(cls, text: str) -> "Suitability":
        if match := re.fullmatch(r"([a-z0-9.]+):([1-9]\d*):([1-9]\d*)", text.lower()):
            return cls("dna", match[1], int(match[3]), (float(match[2]),))
        raise UsageError("a chemistry is pore:sample rate:bases a second, as in r9.4.1:4000:450")

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def joined(self, other: "Suitability") -> "Suitability":
        """For training on both. Only the sample rate may differ."""
        if self.mismatch(Chemistry(other.molecule, other.pore, other.speed)) not in (
            None,
            "sample rate",
        ):
            raise InputError(f"one model cannot be for both {self} and {other}")
        rates = tuple(sorted({*self.sample_rates, *other.sample_rates}))
        return Suitability(self.molecule, self.pore or other.pore, self.speed or other.speed, rates)

    def covers(self, other: "Suitability") -> bool:
        reads = (Chemistry(other.molecule, other.pore, other.speed, r) for r in other.sample_rates)
        return not any(map(self.mismatch, reads))

    def allows(self, reads: Chemistry) -> bool:
        """As `mismatch`, but a missing sample rate is left for the signal to settle."""
        stated = reads if reads.sample_rate else replace(reads, sample_rate=self.sample_rates[0])
        return self.mismatch(stated) is None

    def is_near(self, reads: Chemistry) -> bool:
        """Whether a model for these is of any use on such reads: R9.5 is near R9.4.1, not R10."""
        generations = {(pore or "?").split(".")[0] for pore in (self.pore, reads.pore)}
        if reads.molecule != self.molecule or len(generations) > 1:
            return False
        ratio = (reads.sample_rate or self.sample_rates[0]) / self.sample_rates[0]
        ratio *= self.speed / reads.speed if self.speed and reads.speed else 1
        return NEAR_DWELLS[0] <= ratio <= NEAR_DWELLS[1]

    def mismatch(self, reads: Chemistry) -> str | None:
        """What is wrong with such reads, or None if nothing that they state is."""
        if reads.molecule != self.molecule:
            return "molecule"
        if reads.pore and self.pore and reads.pore != self.pore:
            return "pore"
        if reads.speed and self.speed and reads.speed != self.speed:
            return "speed"
        rate = reads.sample_rate or 0
        if not any(abs(rate - own) <= RATE_TOLERANCE * own for own in self.sample_rates):
            return "sample rate"
        return None


def _look_up(table: dict[str, str], code: str) -> str | None:
    return next((pore for pattern, pore in table.items() if re.fullmatch(pattern, code)), None)


def detect_chemistry(tags: Mapping[str, str], sample_rate: float | None) -> Chemistry:
    script = re.split(r"\\", tags.get("exp_script_name", ""))[-1].upper()
    config = tags.get("basecall_config_filename", "").upper()
    kit = f"{tags.get('sequencing_kit', '')} {script}".upper()
    cell = f"{tags.get('flow_cell_product_code', '')} {tags.get('flowcell_type', '')} {script}"

    pore, inferred = None, False
    codes = re.findall(r"FLO[-_]([A-Z0-9]+)", cell.upper())
    if "simulated_pore" in tags:
        pore = tags["simulated_pore"]
    elif codes:
        listed = filter(None, (_look_up(FLOW_CELL_PORES, code) for code in codes))
        pore = next(listed, UNLISTED + codes[0].lower())
    elif named := re.search(r"_(R\d+(\.\d+)*)_", config):
        pore = "r9.4.1" if named[1] == "R9.4" else named[1].lower()
    elif code := re.search(r"SQK[-_]([A-Z0-9]+)", kit):
        pore, inferred = _look_up(KIT_PORES, code[1]), True

    described = f"{tags.get('experiment_type', '')} {tags.get('experiment_kit', '')} {kit} {config}"
    is_rna = pore == "rna004" or re.search(r"(?<![A-Z])RNA(?![A-Z])", described.upper())

    speed = None if is_rna else USUAL_SPEEDS.get(pore or "")
    if stated := (
        re.fullmatch(r"(\d{2,4})", tags.get("selected_speed_bases_per_second", ""))
        or re.search(r"[-:_](260|400|520)(?:[A-Z]|BPS)?(?![A-Z0-9])", kit)
        or re.search(r"_(\d{2,4})BPS", config)
    ):
        speed = int(stated[1])
    elif re.search(SLOW_MOTOR, f"{kit} {config}"):
        speed = SLOW_MOTOR_SPEED
    usable_rate = sample_rate if sample_rate and 0 < sample_rate < 1e7 else None
    return Chemistry("rna" if is_rna else "dna", pore, speed, usable_rate, inferred)
