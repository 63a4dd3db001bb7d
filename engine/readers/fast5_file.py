"""FAST5, with one read or many, compressed with gzip or VBZ."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import vbz_h5py_plugin  # noqa: F401  (importing it registers the codec)

from ..errors import InputError
from ..reads import Read, RunInfo, raw_signal
from . import optional
from .base import SignalFile, check_length

RAW_FIELDS = ("start_mux", "read_number", "start_time", "end_reason", "num_minknow_events")
CHANNEL_FIELDS = ("offset", "range", "digitisation", "channel_number", "sampling_rate")


def _attributes(parent: Any, group: str, names: Iterable[str] | None = None) -> dict[str, Any]:
    """Those that can be read, of a group that may itself be missing or damaged."""
    found = {}
    with suppress(Exception):  # HDF5 raises every kind, even for a type that NumPy lacks.
        attributes = parent[group].attrs
        for name in attributes if names is None else filter(attributes.__contains__, names):
            with suppress(Exception):
                found[name] = attributes[name]
    return found


def _own_end_reasons(raw: Any) -> dict[int, str]:
    numbers = h5py.check_enum_dtype(raw.attrs.get_id("end_reason").dtype) or {}
    return {number: optional.text(name) for name, number in numbers.items()}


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
            many = any(optional.text(name).startswith("read_") for name in self._file)
            self._groups = [(f"{name}/Raw", name) for name in self._file] if many else []
        if not self._groups:
            self.close()
            raise InputError("it holds no raw reads")
        self._runs: dict[tuple[str, float | None], tuple[RunInfo, dict[int, str]]] = {}

    def __len__(self) -> int:
        return len(self._groups)

    def _raw(self, index: int) -> Any:
        if self._groups[index][0] not in self._file:
            raise InputError("it has no raw signal")
        return self._file[self._groups[index][0]]

    def read_id(self, index: int) -> str:
        raw, group = self._groups[index]
        if stated := optional.text(_attributes(self._file, raw, ["read_id"]).get("read_id")):
            return stated
        if not group.startswith("read_"):
            self._raw(index)
            raise InputError("it has no id")
        return group.removeprefix("read_")

    def _channel(self, index: int) -> dict[str, Any]:
        return _attributes(self._file, f"{self._groups[index][1]}/channel_id", CHANNEL_FIELDS)

    def runs(self) -> Iterator[RunInfo]:
        return (self._run(index, self._channel(index))[0] for index in range(len(self)))

    def _run(self, index: int, channel: dict[str, Any]) -> tuple[RunInfo, dict[int, str]]:
        """With the names of its end reasons."""
        rate, group = optional.number(channel.get("sampling_rate")), self._groups[index][1]
        tracking = f"{group}/tracking_id"
        run_id = optional.text(_attributes(self._file, tracking, ["run_id"]).get("run_id"))
        if not run_id or (run_id, rate) not in self._runs:
            stored = _attributes(self._file, f"{group}/context_tags")
            stored |= _attributes(self._file, tracking)
            tags = {key: optional.text(value) for key, value in stored.items()}
            reasons = optional.numbered_end_reasons(tags)
            self._runs[run_id, rate] = RunInfo.from_tags(tags, rate), reasons
        return self._runs[run_id, rate]

    def read(self, index: int) -> Read:
        raw = self._raw(index)
        stored = raw["Signal"]
        check_length(stored.size)
        if stored.ndim != 1 or stored.dtype.kind not in "iu":
            raise InputError("its signal is not a list of integers")
        fields = self._channel(index) | _attributes(raw, ".", RAW_FIELDS)
        run, end_reasons = self._run(index, fields)
        if "end_reason" in fields:
            end_reasons = _own_end_reasons(raw) or end_reasons
        signal, others = raw_signal(stored[()]), optional.read_fields(fields, end_reasons)
        return Read(self.read_id(index), signal, run, self.path, index, **others)

    def close(self) -> None:
        self._file.close()
