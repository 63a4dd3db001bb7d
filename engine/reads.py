"""Raw reads, as every reader gives them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..ext.objects import Maker
from .errors import InputError
from .models.chemistry import Chemistry, detect_chemistry

EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class RunInfo:
    """What a file says of the sequencing run. Text that it does not give is empty."""

    run_id: str = ""
    acquisition_id: str = ""
    start_time: datetime = EPOCH
    flow_cell_id: str = ""
    flow_cell: str = ""
    kit: str = ""
    device_id: str = ""
    sample_id: str = ""
    experiment_id: str = ""
    experiment_type: str = ""
    chemistry: Chemistry = field(default_factory=Chemistry)

    @classmethod
    def from_tags(cls, tags: Mapping[str, str], sample_rate: float | None) -> "RunInfo":
        """`tags` is MinKNOW's tracking ids and context tags together."""

        def first(*keys: str) -> str:
            return next((tags[key] for key in keys if tags.get(key)), "")

        return cls(
            run_id=first("protocol_run_id", "run_id"),
            acquisition_id=first("run_id"),
            start_time=_parse_time(first("acquisition_start_time", "exp_start_time")),
            flow_cell_id=first("flow_cell_id"),
            flow_cell=first("flow_cell_product_code", "flowcell_type"),
            kit=first("sequencing_kit"),
            device_id=first("device_id"),
            sample_id=first("sample_id"),
            experiment_id=first("experiment_name", "protocol_group_id"),
            experiment_type=first("experiment_type"),
            chemistry=detect_chemistry(tags, sample_rate),
        )


UNKNOWN_RUN = RunInfo()


def _parse_time(text: str) -> datetime:
    """Old files give seconds since 1970, and newer ones ISO 8601."""
    with suppress(ValueError, OverflowError, OSError):
        time = (
            datetime.fromtimestamp(int(text), UTC)
            if text.isdigit()
            else datetime.fromisoformat(text)
        )
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    return EPOCH


def raw_signal(signal: NDArray[Any]) -> NDArray[np.int16]:
    if signal.ndim != 1 or signal.dtype.kind not in "iu":
        raise InputError("a signal is a flat array of raw integers (not pA)")
    raw = np.ascontiguousarray(signal, np.int16)
    if signal.dtype != np.int16 and not np.array_equal(raw, signal):
        raise InputError("raw signal must fit in 16 bits")
    return raw


@dataclass(frozen=True, eq=False)
class SignalSample:
    """Pieces of one run's reads in one file, by which to tell what model they are for."""

    signals: list[NDArray[np.int16]] = field(repr=False)


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    read_id: str
    signal: NDArray[np.int16]
    run: RunInfo | None = None
    """None for a bare array."""
    path: Path | None = None
    index: int = 0
    """The read's place in its file."""
    calibration: tuple[float, float] | None = None
    """Offset and scale: pA = (signal + offset) * scale."""
    channel: int = 0
    mux: int = 0
    read_number: int = 0
    start_sample: int = 0
    end_reason: str = "unknown"
    pore_type: str = "not_set"
    minknow_events: int = 0
    open_pore: float | None = None
    """The current in pA before the strand entered, which recent files record."""
    sample: SignalSample | None = None
    """From its file, if that leaves the chemistry in doubt."""


new_read = Maker(Read)


@dataclass(frozen=True, slots=True)
class Skipped:
    """Input that was not called, and why."""

    path: Path | None
    reason: str
    read_id: str | None = None
    index: int | None = None
    """The place of the first skipped read in its file; None if the file could not be opened."""
    reads: int = 0
    """How many reads this covers, where that is known."""
    wrong_chemistry: bool = False

    def __str__(self) -> str:
        subject = [str(self.path)] if self.path else []
        if self.read_id:
            subject.append(f"read {self.read_id}")
        return ": ".join([*subject, self.reason])
