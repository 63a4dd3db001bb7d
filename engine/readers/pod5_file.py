"""POD5."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pod5
from numpy.typing import NDArray
from pod5.signal_tools import vbz_decompress_signal_into
from pyarrow.types import is_floating, is_integer, is_timestamp

from ..errors import InputError
from ..reads import EPOCH, UNKNOWN_RUN, Read, RunInfo, new_read
from .base import SignalFile, check_length
from .discovery import END_MARKERS, ends_with

DEFAULTS = {
    "channel_32bit": 0,
    "well": 0,
    "read_number": 0,
    "start": 0,
    "end_reason": "unknown",
    "pore_type": "not_set",
    "num_minknow_events": 0,
}
"""Columns that are a `Read`'s fields as they stand, in its order."""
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
        # The library would spend 40 ms on loading the world's time zones.
        if is_timestamp(scalar.type) and scalar.type.unit == "ms" and scalar.is_valid:
            return EPOCH + timedelta(milliseconds=scalar.value)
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


def _records(columns: Any) -> list[tuple[Any, ...]]:
    """Each read's rows of signal, samples and run, then its fields from `calibration` on. By whole
    columns: field by field, a short read's metadata costs more than its signal."""
    pairs = zip(
        _values(columns.calibration_offset), _values(columns.calibration_scale), strict=True
    )
    return list(
        zip(
            *map(_values, (columns.signal, columns.num_samples, columns.run_info)),
            [None if None in pair else pair for pair in pairs],
            *(
                [each or usual for each in _values(getattr(columns, name))]
                for name, usual in DEFAULTS.items()
            ),
            [
                level if (level or 0) > 0 else None for level in _values(columns.open_pore_level)
            ],  # Or NaN.
            strict=True,
        )
    )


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
        self._rows, self._block = range(0), range(0)

    def __len__(self) -> int:
        return self._batch_starts[-1]

    def _row(self, index: int) -> int:
        if index not in self._rows:
            number = bisect_right(self._batch_starts, index) - 1
            self._columns = self._reader.get_batch(number).columns
            ids = self._columns.read_id
            self._ids = pod5.format_read_ids(getattr(ids, "storage", ids))
            self._records: list[tuple[Any, ...]] = []
            self._rows = range(*self._batch_starts[number : number + 2])
        return index - self._rows.start

    def read_id(self, index: int) -> str:
        row = self._row(index)
        return self._ids[row]

    def _load_block(self, row: int) -> None:
        """Not by the library's records, which keep every block of the file that they have read."""
        size = self._reader.signal_batch_row_count
        block = self._reader.signal_table.get_batch(row // size)
        counts, stored = _values(block["samples"]), block["signal"]
        stored = getattr(stored, "storage", stored)
        if self._reader.is_vbz_compressed:
            _, offsets, data = stored.buffers()
            bounds, values = (
                np.frombuffer(offsets, np.int64, len(stored) + 1),
                np.frombuffer(data, np.uint8),
            )
        else:
            bounds, values = stored.offsets.to_numpy(), stored.values.to_numpy()
        self._pieces = [
            (values[start:stop], count)
            for (start, stop), count in zip(pairwise(bounds.tolist()), counts, strict=True)
        ]
        self._block = range(row - row % size, row - row % size + size)

    def _signal(self, rows: list[int], samples: int) -> NDArray[np.int16]:
        check_length(samples)
        signal, filled = np.empty(samples, np.int16), 0
        for row in rows:
            if row not in self._block:
                self._load_block(row)
            piece, count = self._pieces[row - self._block.start]
            target = signal[filled : (filled := filled + count)]
            if filled > samples:
                break
            if piece.itemsize > 1:  # It is not compressed.
                target[:] = piece
            elif len(vbz_decompress_signal_into(piece, target)) < count:
                raise InputError("a piece of its signal is empty")
        if filled != samples:
            raise InputError(f"it holds {filled} of its {samples} samples")
        return signal

    def read(self, index: int) -> Read:
        row = self._row(index)
        self._records = self._records or _records(self._columns)
        rows, samples, run, *details = self._records[row]
        signal = self._signal(rows, samples)
        return new_read(self._ids[row], signal, self._run(run), self.path, index, *details)

    def _run(self, name: str | None) -> RunInfo:
        if name not in self._runs:
            row = self._run_rows.get(name)
            self._runs[name] = UNKNOWN_RUN if row is None else _run_info(self._run_table, row)
        return self._runs[name]

    def runs(self) -> Iterator[RunInfo]:
        for batch in self._reader.read_batches():
            # Arrow's own `unique` would spend 50 ms on importing its compute functions.
            yield from map(self._run, dict.fromkeys(_values(batch.columns.run_info)))

    def close(self) -> None:
        self._reader.close()
