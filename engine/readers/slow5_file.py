"""SLOW5 and BLOW5.

The library seeks only through an index that it would write beside the input. It ends its
iteration at damage just as it does at the end of the file, and crashes on a header that it
dislikes. So headers and text are read here, and the library only unpacks BLOW5's records. It is
given excerpts: a bare header, and a run of whole records.
"""

import os
import re
from abc import abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

import numpy as np
import pyslow5

from ..errors import InputError
from ..reads import Read, RunInfo, raw_signal
from . import optional
from .base import SignalFile, check_length
from .discovery import END_MARKERS

BLOW5_MAGIC = b"BLOW5\x01"
BLOW5_HEADER_SIZE_OFFSET = 64
NEWEST_VERSION = (1, 0, 0)
COMPRESSIONS = 3
"""Of records, and of signal, that the library knows."""
EXCERPT_BYTES = 8 << 20


def open_slow5(path: Path, keep_alive: Callable[[], None]) -> SignalFile:
    with path.open("rb") as file:
        start = file.read(BLOW5_HEADER_SIZE_OFFSET)
    if start.startswith(BLOW5_MAGIC):
        return _Binary(path, keep_alive)
    if start.startswith(b"#slow5_version"):
        return _Text(path, keep_alive)
    raise InputError("it does not begin as SLOW5 or BLOW5 does")


def _check_version(version: tuple[int, ...]) -> None:
    if version > NEWEST_VERSION:
        own, newest = (".".join(map(str, each)) for each in (version, NEWEST_VERSION))
        raise InputError(f"it is SLOW5 version {own}, newer than the {newest} that can be read")


class _Slow5File(SignalFile):
    _end_marker = b""

    def __init__(self, path: Path, keep_alive: Callable[[], None]) -> None:
        super().__init__(path)
        self._bounds = array("q")
        self._source = path.open("rb")
        for bound in self._find_bounds(self._source):
            self._bounds.append(bound)
            keep_alive()
        if not self._bounds:
            raise InputError("its header is cut short or damaged")
        last = self._bounds[-1]
        self._whole = self._bytes(last, last + len(self._end_marker) + 1) == self._end_marker
        lines = re.split("\r?\n", self._header().decode(errors="replace").rstrip())
        if len(lines) < 2 or not lines[-1].startswith("#read_id"):
            raise InputError("its header is cut short or damaged")
        *rows, types, self._columns = (line[1:].split("\t") for line in lines)
        self._tags = {name: values for name, *values in rows}
        kind = dict(zip(self._columns, types, strict=False)).get("end_reason", "")
        labels = re.fullmatch(r"enum\{(.*)\}", kind)
        self._end_reasons = dict(enumerate(labels[1].split(","))) if labels else None
        self._runs: dict[tuple[int, float | None], tuple[RunInfo, dict[int, str]]] = {}

    @abstractmethod
    def _find_bounds(self, file: BinaryIO) -> Iterator[int]:
        """Where the header ends, and then where each whole record does."""

    @abstractmethod
    def _header(self) -> bytes:
        """Its lines of text."""

    @abstractmethod
    def _record(self, index: int) -> dict[str, Any]: ...

    def _bytes(self, start: int, end: int) -> bytes:
        self._source.seek(start)
        return self._source.read(end - start)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def damage(self) -> str | None:
        return None if self._whole else f"is cut short or damaged after {len(self)} reads"

    def read_id(self, index: int) -> None:
        return None

    def _run(self, group: int, rate: float | None) -> tuple[RunInfo, dict[int, str]]:
        """With the names of its end reasons."""
        if (group, rate) not in self._runs:
            tags = {
                name: values[group]
                for name, values in self._tags.items()
                if group < len(values) and values[group] != "."
            }
            reasons = self._end_reasons or optional.numbered_end_reasons(tags)
            self._runs[group, rate] = RunInfo.from_tags(tags, rate), reasons
        return self._runs[group, rate]

    def runs(self) -> Iterator[RunInfo]:
        """Without their sample rates, which only the records state."""
        groups = max(map(len, self._tags.values()), default=1)
        return (self._run(group, None)[0] for group in range(groups))

    def read(self, index: int) -> Read:
        record = self._record(index)
        group, rate = optional.count(record["read_group"]), optional.number(record["sampling_rate"])
        run, end_reasons = self._run(group, rate)
        fields = optional.read_fields(record, end_reasons)
        return Read(record["read_id"], record["signal"], run, self.path, index, **fields)

    def close(self) -> None:
        self._source.close()


class _Text(_Slow5File):
    def _find_bounds(self, file: BinaryIO) -> Iterator[int]:
        first = file.readline()
        _check_version(tuple(map(int, re.findall(rb"\d+", first.partition(b"version")[2]))))
        end = len(first)
        for line in file:
            end += len(line)
            if line.startswith(b"#read_id"):
                yield end
                break
        for line in file:
            end += len(line)
            if line.endswith(b"\n"):
                yield end

    def _header(self) -> bytes:
        return self._bytes(0, self._bounds[0])

    def _record(self, index: int) -> dict[str, Any]:
        line = self._bytes(self._bounds[index], self._bounds[index + 1]).decode(errors="replace")
        record: dict[str, Any] = dict(zip(self._columns, line.rstrip().split("\t"), strict=False))
        # A lost line break would otherwise hide the next record among the optional fields.
        if line.count("\t") < len(self._columns) + 7:
            with suppress(KeyError, ValueError):
                check_length(samples := int(record["len_raw_signal"]))
                signal = np.fromstring(record["raw_signal"] if samples else "", np.int64, sep=",")
                if len(signal) == samples:
                    return record | {"signal": raw_signal(signal)}
        raise InputError(f"record {index + 1} is damaged")


class _Binary(_Slow5File):
    _end_marker = END_MARKERS[".blow5"]
    _library: Any = None
    _ahead = range(0)
    """The records that the open excerpt has yet to give."""

    def _find_bounds(self, file: BinaryIO) -> Iterator[int]:
        descriptor = file.fileno()
        end, width, size = BLOW5_HEADER_SIZE_OFFSET, 4, os.fstat(descriptor).st_size
        while length := int.from_bytes(os.pread(descriptor, width, end), "little"):
            end, width = end + width + length, 8
            if end > size:
                return
            yield end

    def _header(self) -> bytes:
        fixed = self._bytes(0, BLOW5_HEADER_SIZE_OFFSET)
        _check_version(tuple(fixed[6:9]))
        if max(fixed[9], fixed[14]) >= COMPRESSIONS:
            raise InputError("its compression is of an unknown kind")
        header = self._bytes(BLOW5_HEADER_SIZE_OFFSET + 4, self._bounds[0])
        columns = b"".join(header.splitlines(keepends=True)[-2:])
        self._bare_header = fixed + len(columns).to_bytes(4, "little") + columns
        return header

    def _open_excerpt(self, first: int, size: int, with_optional: bool) -> None:
        self._close_excerpt()
        start = self._bounds[first]
        end = max(bisect_right(self._bounds, start + size) - 1, first + 1)
        records = self._bytes(start, self._bounds[end])
        try:
            with NamedTemporaryFile(suffix=".blow5") as excerpt:
                excerpt.writelines((self._bare_header, records, self._end_marker))
                excerpt.flush()
                self._library = pyslow5.Open(excerpt.name, "r")
        except OSError as error:
            advice = "it is unpacked in the temporary folder, which TMPDIR can move"
            raise InputError(f"{error.strerror}: {advice}") from error
        self._records: Iterator[Any] = self._library.seq_reads(aux="all" if with_optional else None)
        self._ahead = range(first, end)

    def _next_record(self) -> dict[str, Any]:
        # Should this record be damaged, the next one starts a new excerpt.
        ahead, self._ahead = self._ahead, range(0)
        if (record := next(self._records, None)) is None:
            raise InputError(f"record {ahead.start + 1} is damaged")
        self._ahead = ahead[1:]
        check_length(record["len_raw_signal"])
        return record

    def _record(self, index: int) -> dict[str, Any]:
        if index not in self._ahead[:1]:
            try:
                in_order = index == self._ahead.stop
                self._open_excerpt(index, EXCERPT_BYTES * in_order, with_optional=True)
            except InputError:  # There may be room for it alone.
                self._open_excerpt(index, 0, with_optional=True)
        try:
            return self._next_record()
        except Exception:  # The library raises every kind on an optional field that is odd.
            self._open_excerpt(index, 0, with_optional=False)
            return self._next_record()

    def _close_excerpt(self) -> None:
        if self._library:
            self._library.close()
        self._library, self._ahead = None, range(0)

    def close(self) -> None:
        self._close_excerpt()
        super().close()
