"""How to call reads: on what hardware, and what to do with each call."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from .decode.search import DEFAULT_BEAM
from .errors import UsageError
from .models.description import MAX_PATHS
from .support.arguments import check_fields

MAX_BEAM = 128
MAX_THREADS = 1024
MAX_BATCH = 8192


@dataclass(frozen=True)
class Settings:
    model: str | Path = "fast"
    """A tier, a shipped model's name, or a folder, ours or Dorado's; or several, with commas."""
    device: str = "auto"
    """auto, cpu, cuda:all, or GPUs by number as in cuda:0,1."""
    backend: str = "auto"
    """auto, tensorrt, onnxruntime or torch."""
    precision: str = "auto"
    """int8, fp16, fp32, or auto: FP16 on a GPU, and INT8 on the CPU where the model and the CPU
    allow it."""
    threads: int = 0
    """CPU cores to use; 0 is all that this process may."""
    batch_size: int = 0
    """Windows in a batch; 0 chooses."""
    streams: int = 4
    """CUDA streams on each GPU."""
    beam: int = DEFAULT_BEAM
    consensus: int | None = field(default=None, kw_only=True)
    """Paths to whose consensus each call is edited. None is the model's own number."""
    force_model: bool = False
    """Call reads even of a chemistry that the model is not for."""
    trim: bool = True
    split: bool = True
    kit: str | Path | None = None
    """A barcode kit's name, several with spaces or commas between, or the TOML file of a custom
    arrangement. Without one, a sample sheet's `kit` column gives it."""
    barcode_sequences: str | Path | None = None
    """A FASTA file of a custom arrangement's barcodes."""
    barcode_both_ends: bool = False
    sample_sheet: str | Path | None = None
    reference: str | Path | None = None
    keep_barcodes: bool = False
    """Trim only the adapters."""
    mm2_options: str | None = None
    """As on minimap2's command line, such as "-x splice --secondary no"."""
    bed_file: str | Path | None = None
    """Regions of the reference: each alignment's `bh` tag counts those that it overlaps."""

    def __post_init__(self) -> None:
        check_fields(self)
        if empty := [name for name, value in vars(self).items() if value == ""]:
            raise UsageError(f"{empty[0].replace('_', ' ')} is empty")
        ranges = {
            "beam": (1, MAX_BEAM),
            "consensus": (0, MAX_PATHS),
            "threads": (0, MAX_THREADS),
            "batch_size": (0, MAX_BATCH),
            "streams": (1, 32),
        }
        for name, (least, most) in ranges.items():
            if not least <= (getattr(self, name) or 0) <= most:
                raise UsageError(f"{name.replace('_', ' ')} must be from {least} to {most}")
        if self.precision not in ("auto", "int8", "fp16", "fp32"):
            raise UsageError("precision is auto, int8, fp16 or fp32")
        if (self.barcode_both_ends or self.barcode_sequences) and not self.barcoded:
            raise UsageError("the barcode options need a kit (--kit-name)")
        if (self.mm2_options or self.bed_file) and not self.reference:
            raise UsageError("--mm2-opts and --bed-file need a reference (--reference)")

    @property
    def barcoded(self) -> bool:
        return bool(self.kit or self.sample_sheet)

    @property
    def cores(self) -> int:
        return self.threads or available_cores()


class Options(TypedDict, total=False):
    """The fields of `Settings`, for type checkers to see as keyword arguments."""

    device: str
    backend: str
    precision: str
    threads: int
    batch_size: int
    streams: int
    beam: int
    consensus: int | None
    force_model: bool
    trim: bool
    split: bool
    kit: str | Path | None
    barcode_sequences: str | Path | None
    barcode_both_ends: bool
    sample_sheet: str | Path | None
    reference: str | Path | None
    keep_barcodes: bool
    mm2_options: str | None
    bed_file: str | Path | None


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
