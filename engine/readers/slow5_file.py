"""SLOW5 and BLOW5.

The library seeks only through an index that it would write beside the input, and it ends its
iteration at damage just as it does at the end of the file. So the records are located here, and
the library is given excerpts: the header, and a run of whole records.
"""

import os
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO

import numpy as np
import pyslow5

from ..errors import InputError
from ..reads import Read, RunInfo
from .base import SignalFile, check_length
from .discovery import END_MARKERS

BLOW5_HEADER_SIZE_OFFSET = 64
EXCERPT_BYTES = 8 << 20


def _text_bounds(file: BinaryIO) -> Iterator[int]:
    """Where the header ends, and then where each whole record does."""
    end = 0
    for line in file:
        end += len(line)
        if line.startswith(b"#read_id"):
            yield end
            break
    for line in file:
        end += len(line)
        if line.endswith(b"\n"):
            yield end


def _binary_bounds(file: BinaryIO) -> Iterator[int]:
    descriptor = file.fileno()
    end, width, size = BLOW5_HEADER_SIZE_OFFSET, 4, os.fstat(descriptor).st_size
    while length := int.from_bytes(os.pread(descriptor, width, end), "little"):
        end, width = end + width + length, 8
        if end > size:
            return
        yield end


class Slow5File(SignalFile):
    def __init__(self, path: Path, keep_alive: Callable[[], None]) -> None:
        super().__init__(path)
        self._suffix = path.suffix.lower()
        self._end_marker = END_MARKERS.get(self._suffix, b"")
        self._bounds = array("q")
        with path.open("rb") as file:
            for bound in _binary_bounds(file) if self._end_marker else _text_bounds(file):
                self._bounds.append(bound)
                keep_alive()
            if not self._bounds:
                raise InputError("its header is cut short or damaged")
            file.seek(self._bounds[-1])
            self._whole = file.read(len(self._end_marker) + 1) == self._end_marker
        self._runs: dict[tuple[int, float | None], RunInfo] = {}
        self._open_excerpt(0)
        has_reasons = "end_reason" in (self._file.get_aux_names() or [])
        labels = self._file.get_aux_enum_labels("end_reason") if has_reasons else []
        self._end_reasons = dict(enumerate(labels))

    def _open_excerpt(self, first: int) -> None:
        start = self._bounds[first]
        end = min(bisect_right(self._bounds, start + EXCERPT_BYTES), len(self))
        with self.path.open("rb") as file, NamedTemporaryFile(suffix=self._suffix) as excerpt:
            excerpt.write(file.read(self._bounds[0]))
            file.seek(start)
            excerpt.write(file.read(self._bounds[end] - start) + self._end_marker)
            excerpt.flush()
            self._file = pyslow5.Open(excerpt.name, "r")
        self._records: Iterator[Any] = self._file.seq_reads(aux="all")
        self._ahead = range(first, end)

    def _record(self, index: int) -> Any:
        if index not in self._ahead[:1]:
            self._file.close()
            self._open_excerpt(index)
        # Should this record be damaged, the next one starts a new excerpt.
        ahead, self._ahead = self._ahead, range(0)
        if (record := next(self._records, None)) is None:
            raise InputError(f"record {index + 1} is damaged")
        self._ahead = ahead[1:]
        return record

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def damage(self) -> str | None:
        return None if self._whole else f"is cut short or damaged after {len(self)} reads"

    def read_id(self, index: int) -> None:
        return None

    def _run(self, group: int, rate: float | None) -> RunInfo:
        if (group, rate) not in self._runs:
            tags = self._file.get_all_headers(group)
            stated = {key: value for key, value in tags.items() if value not in (None, ".")}
            self._runs[group, rate] = RunInfo.from_tags(stated, rate)
        return self._runs[group, rate]

    def runs(self) -> Iterator[RunInfo]:
        """Without their sample rates, which only the records state."""
        return (self._run(group, None) for group in range(self._file.get_num_read_groups()))

    def read(self, index: int) -> Read:
        record = self._record(index)
        check_length(record["len_raw_signal"])
        digitisation = record["digitisation"]
        return Read(
            record["read_id"],
            np.asarray(record["signal"], np.int16),
            self._run(record["read_group"], record["sampling_rate"]),
            self.path,
            index,
            (record["offset"], record["range"] / digitisation) if digitisation else None,
            channel=int(record.get("channel_number") or 0),
            mux=record.get("start_mux") or 0,
            read_number=record.get("read_number") or 0,
            start_sample=record.get("start_time") or 0,
            end_reason=self._end_reasons.get(record.get("end_reason"), "unknown"),
            minknow_events=record.get("num_minknow_events") or 0,
        )

    def close(self) -> None:
        self._file.close()
