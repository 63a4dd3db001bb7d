"""A basecaller plugin for readfish, whose TOML file names it by this module's path."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from readfish.plugins.abc import CallerABC
from readfish.plugins.utils import Result

from .basecaller import Basecaller
from .calls import PHRED_LETTERS
from .errors import OutputError
from .live.answers import Answer
from .live.session import MOST_WAITING
from .reads import RunInfo
from .support.arguments import check_type
from .support.version import __version__

MAX_DELAY = 2.0
"""readfish hands over all channels at once, so the last waits for all the others."""
HEAD_BYTES = 64
NO_CALIBRATION = (0.0, 1.0)
"""What readfish's own plugin puts in the place of one."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Seen:
    read_id: str
    head: bytes
    samples: int


class _ToReadfish(logging.Handler):
    """readfish shows only its own logger's messages."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger("readfish").handle(record)


_to_readfish = _ToReadfish(logging.WARNING)


def _run_of(information: Any, sample_rate: float | None) -> RunInfo | None:
    """From MinKNOW's `ProtocolRunInfo`. `readfish validate` has no run."""
    if information is None:
        return RunInfo.from_tags({}, sample_rate) if sample_rate else None
    cell = information.flow_cell
    tags = {
        "protocol_run_id": information.run_id,
        "exp_script_name": information.protocol_id,
        "flow_cell_id": cell.user_specified_flow_cell_id or cell.flow_cell_id,
        "flow_cell_product_code": cell.user_specified_product_code or cell.product_code,
        "sequencing_kit": information.user_info.kit_info.sequencing_kit,
        "device_id": information.device.device_id,
    }
    return RunInfo.from_tags(tags, sample_rate)


class Caller(CallerABC):
    """Takes `Basecaller`'s options. `debug_log` is a file to which each call is added as FASTQ."""

    def __init__(
        self,
        debug_log: str | Path | None = None,
        *,
        run_information: Any = None,
        sample_rate: float | None = None,
        max_delay: float = MAX_DELAY,
        **options: Any,
    ) -> None:
        check_type("debug_log", debug_log, str, Path, NoneType)
        logging.getLogger("catcaller").addHandler(_to_readfish)
        self._seen: dict[int, _Seen] = {}
        self._log = None
        with ExitStack() as stack:
            self._caller = stack.enter_context(Basecaller(**options))
            self.live = self._caller.live(
                _run_of(run_information, sample_rate), max_delay=max_delay
            )
            try:
                if debug_log:
                    self._log = stack.enter_context(Path(debug_log).open("a", buffering=1))
            except OSError as error:
                raise OutputError(f"cannot write to {debug_log}: {error.strerror}") from error
            self._held = stack.pop_all()

    def validate(self) -> None:
        """The options, the files and the model were all checked as they were loaded."""

    def describe(self) -> str:
        caller = self._caller
        lines = [f"model: {self.live.model}", f"on: {caller.hardware}"]
        lines.append(f"threads: {caller.settings.cores}")
        lines += [f"barcode kit: {kit.name}" for kit in caller.finisher.kits]
        return "\n\t- ".join([f"Calling with CATCaller {__version__}:", *lines])

    def disconnect(self) -> None:
        self._held.close()
        if (counts := self.live.counts).dropped_reads:
            logger.warning("%d of %d reads had no decision", counts.dropped_reads, counts.reads)

    def basecall(
        self,
        chunks: Iterable[tuple[int, Any]],
        signal_dtype: DTypeLike,
        daq_values: Mapping[int, Any] | None = None,
    ) -> Iterator[Result]:
        """A result for each chunk as soon as it is ready, unless its read is dropped. An empty
        result would count towards `max_chunks`, and so eject a read that nobody has looked at."""
        for channel, read in chunks:
            calibration = _calibration(daq_values, channel)
            self.live.push(channel, read.id, self._new(channel, read, signal_dtype), calibration)
        for answer in self.live.drain():
            if not answer.dropped:
                yield self._result(answer)

    def _new(self, channel: int, read: Any, signal_dtype: DTypeLike) -> np.ndarray:
        """readfish gives all of a read's signal so far each time. Signal that does not begin as
        the last did is from a cache that keeps no earlier chunks."""
        data, seen = read.raw_data, self._seen.get(channel)
        goes_on = seen and seen.read_id == read.id and data.startswith(seen.head)
        first = seen.samples if seen and goes_on else 0
        new = np.frombuffer(data, signal_dtype)[first : first + MOST_WAITING]
        self._seen[channel] = _Seen(read.id, data[:HEAD_BYTES], first + len(new))
        return new

    def _result(self, answer: Answer) -> Result:
        if self._log:
            qualities = answer.qualities.translate(PHRED_LETTERS).decode()
            title = f"{answer.read_id} ch={answer.channel}"
            self._log.write(f"@{title}\n{answer.sequence}\n+\n{qualities}\n")
        barcode = answer.barcode.name if answer.barcode else "unclassified"
        return Result(
            channel=answer.channel,
            read_id=answer.read_id,
            seq=answer.sequence,
            barcode=barcode if self._caller.settings.barcoded else None,
            basecall_data=answer,
        )


def _calibration(daq_values: Mapping[int, Any] | None, channel: int) -> tuple[float, float] | None:
    if daq_values is None:
        return None
    values = daq_values[channel]
    return None if (found := (values.offset, values.scaling)) == NO_CALIBRATION else found
