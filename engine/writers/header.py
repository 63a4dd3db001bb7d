"""The SAM header and its read groups."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ...ext.records import iso_time
from ..calls import Barcode
from ..reads import RunInfo
from ..support.version import __version__
from .text import field, word


def read_group_id(run: RunInfo, model: str, barcode: Barcode | None) -> str:
    return f"{word(run.run_id)}_{model}" + (f"_{barcode.label}" if barcode else "")


def barcode_fields(barcode: Barcode) -> dict[str, str]:
    return {"SM": barcode.name, "al": barcode.folder, "BC": barcode.sequence, "bk": barcode.kit}


def read_group(run: RunInfo, model: str, stride: int, barcode: Barcode | None) -> str:
    described = f"runid={word(run.run_id)} basecall_model={model}"
    if run.experiment_id:
        described += f" experiment_id={word(run.experiment_id)}"
    described += f" acquisition_start_time={iso_time(run.start_time)} model_stride={stride}"
    fields = {
        "ID": read_group_id(run, model, barcode),
        "PU": run.flow_cell_id,
        "PM": run.device_id,
        "DT": iso_time(run.start_time),
        "PL": "ONT",
        "DS": described,
        "LB": run.sample_id,
        "SM": run.sample_id,
    }
    if barcode:
        fields |= barcode_fields(barcode)
    return "\t".join(["@RG", *(f"{key}:{field(value)}" for key, value in fields.items())])


@dataclass(frozen=True)
class Header:
    command: str
    gpus: str
    contigs: dict[str, int]

    @cached_property
    def contig_numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.contigs)}

    def text(self, read_groups: Iterable[str]) -> str:
        """Of read groups with the same id, the first is kept."""
        groups: dict[str, str] = {}
        for line in read_groups:
            groups.setdefault(line.split("\t")[1], line)
        program = f"@PG\tID:basecaller\tPN:catcaller\tVN:{__version__}\tCL:{field(self.command)}"
        lines = [
            "@HD\tVN:1.6\tSO:unknown",
            *(f"@SQ\tSN:{name}\tLN:{length}" for name, length in self.contigs.items()),
            program + (f"\tDS:gpu:{field(self.gpus)}" if self.gpus else ""),
            *groups.values(),
        ]
        return "\n".join(lines) + "\n"
