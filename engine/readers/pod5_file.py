"""POD5."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pod5
from numpy.typing import NDArray
from pod5.signal_tools import vbz_decompress_signal_into
from pyarrow.types import is_floating, is_integer

from ..errors import InputError
from ..reads import UNKNOWN_RUN, Read, RunInfo
from .base import SignalFile, check_length
from .discovery import END_MARKERS, ends_with

COLUMNS = [
    "signal",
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
    "open_pore_level",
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
        if hasattr(column, "dictionary") and not column.null_count:
            names = _values(column.dictionary)
            return [names[number] for number in _values(column.indices)]
        # By way of NumPy, plain numbers convert much faster.
        is_plain = not column.null_count and (is_integer(column.type) or is_floating(column.type))
        return column.to_numpy().tolist() if is_plain else column.to_pylist()
    except (ValueError, IndexError):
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
        sizes = (batch.num_reads for batch in self._reader.read_batches())
        self._batch_starts = list(accumulate(sizes, initial=0))
        self._run_table = self._reader.run_info_table.read_all()
        names = _values(self._run_table["acquisition_id"])
        self._run_rows = {name: row for row, name in enumerate(names)}
        self._runs: dict[str | None, RunInfo] = {}
        self._rows, self._block_number = range(0), -1

    def __len__(self) -> int:
        return self._batch_starts[-1]

    def _row(self, index: int) -> int:
        if index not in self._rows:
            number = bisect_right(self._batch_starts, index) - 1
            self._columns = self._reader.get_batch(number).columns
            ids = self._columns.read_id
            self._ids = pod5.format_read_ids(getattr(ids, "storage", ids))
            self._fields: list[tuple[Any, ...]] = []
            self._rows = range(*self._batch_starts[number : number + 2])
        return index - self._rows.start

    def read_id(self, index: int) -> str:
        row = self._row(index)
        return self._ids[row]

    def _signal(self, rows: list[int], samples: int) -> NDArray[np.int16]:
        """Not by the library's records, which keep every block of the file that they have read."""
        check_length(samples)
        signal, filled = np.empty(samples, np.int16), 0
        for row in rows:
            number, place = divmod(row, self._reader.signal_batch_row_count)
            if number != self._block_number:
                block = self._reader.signal_table.get_batch(number)
                self._counts, stored = _values(block["samples"]), block["signal"]
                self._stored, self._block_number = getattr(stored, "storage", stored), number
            target = signal[filled : (filled := filled + self._counts[place])]
            if filled > samples:
                break
            if not self._reader.is_vbz_compressed:
                target[:] = self._stored[place].values
            elif len(vbz_decompress_signal_into(self._stored[place].as_buffer(), target)) < len(
                target
            ):
                raise InputError("a piece of its signal is empty")
        if filled != samples:
            raise InputError(f"it holds {filled} of its {samples} samples")
        return signal

    def read(self, index: int) -> Read:
        row = self._row(index)
        if not self._fields:
            # Whole columns: field by field, a short read's metadata costs more than its signal.
            columns = (_values(getattr(self._columns, name)) for name in COLUMNS)
            self._fields = list(zip(*columns, strict=True))
        fields = dict(zip(COLUMNS, self._fields[row], strict=True))
        calibration = fields["calibration_offset"], fields["calibration_scale"]
        return Read(
            self._ids[row],
            self._signal(fields["signal"], fields["num_samples"]),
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
            open_pore=level if (level := fields["open_pore_level"] or 0) > 0 else None,  # Or NaN.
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
