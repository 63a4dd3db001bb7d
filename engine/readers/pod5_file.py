"""POD5."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pod5

from ..errors import InputError
from ..reads import Read, RunInfo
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


def _run_info(run: pod5.RunInfo) -> RunInfo:
    own_fields = {
        "protocol_run_id": run.protocol_run_id,
        "run_id": run.acquisition_id,
        "acquisition_start_time": run.acquisition_start_time.isoformat(),
        "flow_cell_id": run.flow_cell_id,
        "flow_cell_product_code": run.flow_cell_product_code,
        "sequencing_kit": run.sequencing_kit,
        "exp_script_name": run.protocol_name,
        "device_id": run.sequencer_position,
        "sample_id": run.sample_id,
        "experiment_name": run.experiment_name,
    }
    stated = {key: value for key, value in own_fields.items() if value}
    return RunInfo.from_tags({**run.context_tags, **run.tracking_id, **stated}, run.sample_rate)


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
        self._runs: dict[str, RunInfo] = {}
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
                name: getattr(columns, name).to_pylist() for name in COLUMNS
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
        if fields["run_info"] not in self._runs:
            self._runs[fields["run_info"]] = _run_info(record.run_info)
        check_length(fields["num_samples"])
        signal = record.signal
        # The library keeps every block of signal that it has read, which in the end is the file.
        blocks = self._reader._cached_signal_batches
        for number in list(blocks)[:-KEPT_SIGNAL_BLOCKS]:
            del blocks[number]
        if len(signal) != fields["num_samples"]:
            raise InputError(f"it holds {len(signal)} of its {fields['num_samples']} samples")
        return Read(
            self.read_id(index),
            signal,
            self._runs[fields["run_info"]],
            self.path,
            index,
            calibration=(fields["calibration_offset"], fields["calibration_scale"]),
            channel=fields["channel_32bit"],
            mux=fields["well"],
            read_number=fields["read_number"],
            start_sample=fields["start"],
            end_reason=fields["end_reason"],
            pore_type=fields["pore_type"],
            minknow_events=fields["num_minknow_events"],
        )

    def runs(self) -> Iterator[RunInfo]:
        for batch in self._reader.read_batches():
            names = batch.columns.run_info.indices.to_numpy()
            for row in np.unique(names, return_index=True)[1]:
                yield _run_info(batch.get_read(int(row)).run_info)

    def close(self) -> None:
        self._reader.close()
