"""SLOW5 and BLOW5. They are read in order, since an index would be written beside the input."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyslow5

from ..errors import InputError
from ..reads import Read, RunInfo
from .base import SignalFile, check_length
from .discovery import END_MARKERS

BLOW5_HEADER_SIZE_OFFSET = 64


def _count_records(path: Path) -> tuple[int, bool]:
    """The number of whole records, and whether the file ends where it should.

    The library ends its iteration at damage just as it does at the end of the file, so only
    a count of our own shows that reads are missing.
    """
    count = 0
    with path.open("rb") as file:
        if path.suffix.lower() == ".slow5":
            line = b""
            for line in file:
                count += line.endswith(b"\n") and not line.startswith((b"#", b"@", b"\n"))
            return count, line.endswith(b"\n")
        size = path.stat().st_size
        file.seek(BLOW5_HEADER_SIZE_OFFSET)
        file.seek(int.from_bytes(file.read(4), "little"), os.SEEK_CUR)
        while len(prefix := file.read(8)) == 8:
            end = file.tell() + int.from_bytes(prefix, "little")
            if end > size:
                break
            file.seek(end)
            count += 1
        return count, prefix == END_MARKERS[".blow5"]


class Slow5File(SignalFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._count, self._whole = _count_records(path)
        self._file = pyslow5.Open(str(path), "r")
        has_reasons = "end_reason" in (self._file.get_aux_names() or [])
        labels = self._file.get_aux_enum_labels("end_reason") if has_reasons else []
        self._end_reasons = dict(enumerate(labels))
        self._records = enumerate(self._file.seq_reads(aux="all"))
        self._runs: dict[tuple[int, float | None], RunInfo] = {}

    def __len__(self) -> int:
        return self._count

    def damage(self) -> str | None:
        return None if self._whole else f"is cut short or damaged after {self._count} reads"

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
        record = next((record for number, record in self._records if number == index), None)
        if record is None:
            raise InputError("this record or an earlier one is damaged")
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
