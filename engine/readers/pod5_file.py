"""POD5."""

import shutil
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from uuid import UUID

import pod5

from ..errors import InputError
from ..reads import UNKNOWN_RUN, Read, RunInfo
from .base import SignalFile, check_length
from .discovery import END_MARKERS, ends_with

KEPT_SIGNAL_BLOCKS = 2
COLUMNS = [
    "read_id",
    "run_info",
    "num_samples",
    "calibration_offset",
    "calibration_scale",
    "channel_32bit",
    "well",
    "read_number",
    "start",
    "end_reason",
    "pore_type",
    "num_minknow_events",
]
RUN_TAGS = {
    "protocol_run_id": "protocol_run_id",
    "acquisition_id": "run_id",
    "acquisition_start_time": "acquisition_start_time",
    "flow_cell_id": "flow_cell_id",
    "flow_cell_product_code": "flow_cell_product_code",
    "sequencing_kit": "sequencing_kit",
    "protocol_name": "exp_script_name",
    "sequencer_position": "device_id",
    "sample_id": "sample_id",
    "experiment_name": "experiment_name",
}
"""The columns of the table of runs, and the tags that they overrule."""


def _value(scalar: Any) -> Any:
    """None for text that is not UTF-8, or a time that Python cannot hold."""
    with suppress(ValueError, OverflowError):
        return scalar.as_py()
    return None


def _values(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except ValueError:
        return list(map(_value, column))


def _run_info(table: Any, row: int) -> RunInfo:
    """Not the library's own, which one odd field would cost every read of the run."""
    tags = {}
    for name in ("context_tags", "tracking_id"):
        for entry in table[name][row].values or ():
            tags[_value(entry[0])] = _value(entry[1]) or ""
    for name, tag in RUN_TAGS.items():
        if value := _value(table[name][row]):
            tags[tag] = str(value)
    return RunInfo.from_tags(tags, _value(table["sample_rate"][row]))


class Pod5File(SignalFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not ends_with(path, END_MARKERS[".pod5"]):
            raise InputError(
                "it is cut short or still being written; `pod5 recover` may save its reads"
            )
        self._reader = pod5.Reader(path)
        # An old file's tables are upgraded in a copy. It is open now, so it can go at once: the
        # library would leave it behind when this process is killed.
        copy = Path(self._reader.inner_file_reader.get_file_read_table_location().file_path).parent
        if copy.name.startswith(".tmp_pod5") and copy != self._reader.path.parent:
            shutil.rmtree(copy, ignore_errors=True)
        sizes = (batch.num_reads for batch in self._reader.read_batches())
        self._batch_starts = list(accumulate(sizes, initial=0))
        self._run_table = self._reader.run_info_table.read_all()
        names = _values(self._run_table["acquisition_id"])
        self._run_rows = {name: row for row, name in enumerate(names)}
        self._runs: dict[str | None, RunInfo] = {}
        self._rows = range(0)

    def __len__(self) -> int:
        return self._batch_starts[-1]

    def _row(self, index: int) -> int:
        if index not in self._rows:
            number = bisect_right(self._batch_starts, index) - 1
            self._batch = self._reader.get_batch(number)
            # Whole columns: field by field, a short read's metadata costs more than its signal.
            columns = self._batch.columns
            self._columns: dict[str, list[Any]] = {
                name: _values(getattr(columns, name)) for name in COLUMNS
            }
            self._rows = range(*self._batch_starts[number : number + 2])
        return index - self._rows.start

    def read_id(self, index: int) -> str:
        row = self._row(index)
        value = self._columns["read_id"][row]
        return str(value if isinstance(value, UUID) else UUID(bytes=value))

    def read(self, index: int) -> Read:
        row = self._row(index)
        fields = {name: column[row] for name, column in self._columns.items()}
        record = self._batch.get_read(row)
        check_length(fields["num_samples"])
        signal = record.signal
        # The library keeps every block of signal that it has read, which in the end is the file.
        blocks = self._reader._cached_signal_batches
        for number in list(blocks)[:-KEPT_SIGNAL_BLOCKS]:
            del blocks[number]
        if len(signal) != fields["num_samples"]:
            raise InputError(f"it holds {len(signal)} of its {fields['num_samples']} samples")
        calibration = fields["calibration_offset"], fields["calibration_scale"]
        return Read(
            self.read_id(index),
            signal,
            self._run(fields["run_info"]),
            self.path,
            index,
            calibration=None if None in calibration else calibration,
            channel=fields["channel_32bit"] or 0,
            mux=fields["well"] or 0,
            read_number=fields["read_number"] or 0,
            start_sample=fields["start"] or 0,
            end_reason=fields["end_reason"] or "unknown",
            pore_type=fields["pore_type"] or "not_set",
            minknow_events=fields["num_minknow_events"] or 0,
        )

    def _run(self, name: str | None) -> RunInfo:
        if name not in self._runs:
            row = self._run_rows.get(name)
            self._runs[name] = UNKNOWN_RUN if row is None else _run_info(self._run_table, row)
        return self._runs[name]

    def runs(self) -> Iterator[RunInfo]:
        for batch in self._reader.read_batches():
            yield from map(self._run, _values(batch.columns.run_info.unique()))

    def close(self) -> None:
        self._reader.close()
