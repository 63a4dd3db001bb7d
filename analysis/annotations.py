"""What a stored call says of itself, as SAM tags or as MinKNOW's words, and how to keep it true."""

import re
from dataclasses import dataclass

import numpy as np

from ..engine.calls import PHRED_VALUES, Barcode, Strand, mean_qscore
from ..engine.support.fastx import Record
from ..engine.writers.header import barcode_fields
from ..engine.writers.records import move_table
from ..engine.writers.summary import UNCLASSIFIED

Group = dict[str, str]
"""A read group's fields."""

_TAG = re.compile(r"\w\w:[AifZHB]:")
_LABEL = re.compile(r"(?:(.+)_)?(barcode\d+)")
_MATCH_TAGS = ("bv", "bi")
"""Dorado's account of where it found the barcode."""


def _barcode(label: str, name: str = "", kit: str = "", sequence: str = "") -> Barcode | None:
    """`label` is an alias, or a barcode's name with or without its kit."""
    if label in ("", UNCLASSIFIED):
        return None
    if parts := _LABEL.fullmatch(label):
        return Barcode(parts[1] or kit, parts[2], sequence)
    return Barcode(kit, name if _LABEL.fullmatch(name) else "", sequence, label)


def regrouped(group: Group, group_id: str, earlier: Barcode | None, now: Barcode | None) -> Group:
    """The read group for those of `group`'s reads whose barcode was `earlier`."""
    if now is earlier:
        return group | {"ID": group_id}
    if earlier:
        group = {key: value for key, value in group.items() if key not in barcode_fields(earlier)}
    sample = {"SM": group.get("SM") or group.get("LB", "unknown")}
    own = barcode_fields(now) if now else {}
    return group | {"ID": group_id} | sample | {key: value for key, value in own.items() if value}


@dataclass
class Tags:
    fields: dict[str, str]
    """By name, each with its type, as in "i:5"."""

    @classmethod
    def of(cls, fields: list[str]) -> "Tags":
        return cls({field[:2]: field[3:] for field in fields})

    def __str__(self) -> str:
        return "".join([f"\t{name}:{value}" for name, value in self.fields.items()])

    def get(self, name: str) -> str:
        return self.fields.get(name, "")[2:]

    @property
    def flow_cell(self) -> str:
        return self.get("PU")

    @property
    def parent(self) -> str:
        return self.get("pi")

    def span(self) -> tuple[int, int] | None:
        """The samples of the raw read that were called."""
        if not self.get("ns") or (self.parent and not self.get("sp")):
            return None
        offset = int(self.get("sp") or 0)
        return offset + int(self.get("ts") or 0), offset + int(self.get("ns"))

    def barcode(self, group: Group) -> Barcode | None:
        """A FASTQ record holds some of its read group's fields as tags."""
        name, alias = (group.get(key) or self.get(key) for key in ("SM", "al"))
        label = self.get("BC") or alias
        found = _barcode(label, name, group.get("bk", ""), group.get("BC", ""))
        return found if found and (self.get("BC") or found.name) else None

    def relabel(self, earlier: Barcode | None, now: Barcode | None) -> None:
        fields = self.fields
        if group := fields.get("RG"):
            if earlier:
                kit = "" if earlier.kit else r"(_(?:SQK|EXP)-[\w-]+?)?"
                group = re.sub(f"{kit}_{re.escape(earlier.label)}$", "", group)
            fields["RG"] = f"{group}_{now.label}" if now else group
        if not (now and earlier and now.name == earlier.name):
            self.drop(*_MATCH_TAGS)
        if now:
            fields["BC"] = f"Z:{now.label}"
            for name in {"SM", "al"} & fields.keys():
                fields[name] = f"Z:{barcode_fields(now)[name]}"
        elif earlier:
            self.drop("BC", "SM", "al")

    def drop(self, *names: str) -> None:
        for name in names:
            self.fields.pop(name, None)

    def trim(self, record: Record, start: int, end: int) -> None:
        """`record` is the read before it is trimmed."""
        fields = self.fields
        if self.get("MM") or self.get("Mm"):
            raise ValueError("trimming would misplace its modified bases: use --no-trim")
        self.drop(*_MATCH_TAGS)
        if "MN" in fields:
            fields["MN"] = f"i:{end - start}"
        if "qs" in fields and record.qualities:
            scores = record.qualities[start:end].encode().translate(PHRED_VALUES)
            fields["qs"] = f"f:{mean_qscore(scores):g}"
        if "mv" not in fields:
            # Without a move table there is no telling where in the signal the rest lies.
            self.drop("ts", "ns")
            return
        _, stride, *entries = fields["mv"].split(",")
        moves, first = np.array(entries) == "1", int(self.get("ts") or 0)
        whole = Strand(record.name, record.sequence, b"", moves.view(np.uint8), int(stride), first)
        if len(whole.base_frames) != len(record.sequence):
            raise ValueError(
                f"the move table of {record.name} is not its sequence's: use --no-trim"
            )
        kept = whole.trimmed(start, end)
        if "du" in fields and (samples := int(self.get("ns") or 0)):
            fields["du"] = f"f:{float(self.get('du')) * kept.signal_end / samples:.9g}"
        fields["mv"] = move_table(kept)
        fields["ts"], fields["ns"] = f"i:{kept.signal_start}", f"i:{kept.signal_end}"


@dataclass
class Words:
    """Any other comment. In MinKNOW's and Guppy's, the words are key=value."""

    text: str

    def __str__(self) -> str:
        return self.text

    def get(self, key: str) -> str:
        found = key in self.text and re.search(rf"\s{key}=(\S*)", self.text)
        return found[1] if found else ""

    @property
    def flow_cell(self) -> str:
        return self.get("flow_cell_id")

    @property
    def parent(self) -> str:
        return self.get("parent_read_id")

    def span(self) -> None:
        return None

    def barcode(self, group: Group) -> Barcode | None:
        return _barcode(self.get("barcode_alias") or self.get("barcode"), self.get("barcode"))

    def relabel(self, earlier: Barcode | None, now: Barcode | None) -> None:
        if "=" in self.text and (earlier or now):
            self.text = re.sub(r"\sbarcode(_alias)?=\S*", "", self.text)
            self.text += f" barcode={now.name} barcode_alias={now.folder}" if now else ""

    def trim(self, record: Record, start: int, end: int) -> None:
        """Nothing in them counts bases or samples."""


def annotations_of(record: Record) -> Tags | Words:
    fields = record.comment[1:].split("\t")
    return Tags.of(fields) if all(map(_TAG.match, fields)) else Words(record.comment)
