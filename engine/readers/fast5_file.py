"""FAST5, with one read or many, compressed with gzip or VBZ."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401  (importing it registers the codec)

from ..errors import InputError
from ..reads import Read, RunInfo
from .base import SignalFile, check_length

# MinKNOW's numbering, for files that store the reason without its enumeration.
END_REASONS = "unknown partial mux_change unblock_mux_change signal_positive signal_negative"


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _end_reason(attributes: Any) -> str:
    if "end_reason" not in attributes:
        return "unknown"
    numbers = h5py.check_enum_dtype(attributes.get_id("end_reason").dtype)
    names = (
        {n: name for name, n in numbers.items()}
        if numbers
        else dict(enumerate(END_REASONS.split()))
    )
    return names.get(attributes["end_reason"], "unknown")


class Fast5File(SignalFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file: Any = h5py.File(path, "r", locking=False)
        # The layout decides, since files often state a version that they do not follow.
        if "Raw/Reads" in self._file:
            names = self._file["Raw/Reads"]
            self._groups = [(f"Raw/Reads/{name}", "UniqueGlobalKey") for name in names]
        else:
            # Any other name at the top of a multi-read file is a read's, damaged.
            many = any(_text(name).startswith("read_") for name in self._file)
            self._groups = [(f"{name}/Raw", name) for name in self._file] if many else []
        if not self._groups:
            self.close()
            raise InputError("it holds no raw reads")
        self._runs: dict[tuple[str, float | None], RunInfo] = {}

    def __len__(self) -> int:
        return len(self._groups)

    def _raw(self, index: int) -> Any:
        if self._groups[index][0] not in self._file:
            raise InputError("it has no raw signal")
        return self._file[self._groups[index][0]]

    def read_id(self, index: int) -> str:
        group_name = self._groups[index][1].removeprefix("read_")
        stated = self._raw(index).attrs.get("read_id")
        if stated is None and group_name == self._groups[index][1]:
            raise InputError("it has no id")
        return group_name if stated is None else _text(stated)

    def _metadata(self, index: int) -> tuple[Any, Any]:
        """The group that holds a read's metadata, and its channel's attributes."""
        metadata = self._file.get(self._groups[index][1], {})
        return metadata, metadata["channel_id"].attrs if "channel_id" in metadata else {}

    def runs(self) -> Iterator[RunInfo]:
        for index in range(len(self)):
            with suppress(Exception):  # One read's damage must not hide the runs of the others.
                yield self._run(*self._metadata(index))

    def _run(self, metadata: Any, channel: Any) -> RunInfo:
        sample_rate = float(channel.get("sampling_rate", 0)) or None
        groups = [
            metadata[name].attrs for name in ("context_tags", "tracking_id") if name in metadata
        ]
        run_id = _text(groups[-1].get("run_id", "")) if groups else ""
        if not run_id or (run_id, sample_rate) not in self._runs:
            tags = {key: _text(value) for group in groups for key, value in group.items()}
            self._runs[run_id, sample_rate] = RunInfo.from_tags(tags, sample_rate)
        return self._runs[run_id, sample_rate]

    def read(self, index: int) -> Read:
        raw = self._raw(index)
        metadata, attributes = self._metadata(index)
        channel = dict(attributes)
        calibration = None
        if channel.keys() >= {"offset", "range", "digitisation"} and channel["digitisation"]:
            calibration = (
                float(channel["offset"]),
                float(channel["range"] / channel["digitisation"]),
            )
        stored = raw["Signal"]
        check_length(stored.size)
        if stored.ndim != 1 or stored.dtype.kind not in "iu":
            raise InputError("its signal is not a list of integers")
        return Read(
            self.read_id(index),
            stored[()].astype(np.int16, copy=False),
            self._run(metadata, channel),
            self.path,
            index,
            calibration,
            channel=int(channel.get("channel_number", 0)),
            mux=int(raw.attrs.get("start_mux", 0)),
            read_number=int(raw.attrs.get("read_number", 0)),
            start_sample=int(raw.attrs.get("start_time", 0)),
            end_reason=_end_reason(raw.attrs),
            minknow_events=int(raw.attrs.get("num_minknow_events", 0)),
        )

    def close(self) -> None:
        self._file.close()
