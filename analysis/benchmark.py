"""Checks a device against the CPU, and times it from POD5 to BAM, on reads that come with it."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import Any
from uuid import UUID

import mappy
import numpy as np
import pod5

from ..engine import Basecaller, Call, Job, Settings
from ..engine.backends.self_check import probe_windows
from ..engine.backends.slot import OpenSlot, ShrinkingSlot
from ..engine.readers import find_parts
from ..engine.runs.job import Hooks
from ..engine.runs.stream import call_to_stream

READS = Path(__file__).with_name("simulated_reads.pod5")
READ_SAMPLES = 45_000
MOST_READS = 25_000
"""About 1 GB of scratch, and the smaller files before it as much again."""


@dataclass(frozen=True)
class Result:
    hardware: str
    agreement: float
    """The share of bases that are as the CPU calls them in FP32, in percent."""
    qscore_change: float
    slots_alone: float
    """Samples a second through the network and the CRF's passes, without the search."""
    end_to_end: float


def shared_bases(call: Call, expected: Call) -> int:
    hits = mappy.Aligner(seq=expected.sequence or "N", preset="map-ont").map(call.sequence)
    return max((hit.mlen for hit in hits), default=0)


def rate(run: Callable[[], object], samples: int, seconds: float) -> float:
    began, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - began < seconds:
        run()
        runs += 1
    return runs * samples / (time.perf_counter() - began)


def slots_alone(caller: Basecaller, seconds: float) -> float:
    model = caller.models[0]
    openers, size = caller.hardware.slots(model, caller.settings)
    windows, ready = probe_windows(model, size), Barrier(len(openers))

    def drive(open_slot: OpenSlot) -> float:
        with closing(ShrinkingSlot(open_slot, size)) as slot:
            try:
                slot.open()
            finally:
                ready.wait()
            samples = size * (model.window - model.overlap)
            return rate(lambda: sum(map(len, slot.run(windows))), samples, seconds)

    with ThreadPoolExecutor(len(openers)) as pool:
        return sum(pool.map(drive, openers))


class Benchmark:
    """Each timing lasts about `seconds`. Its input files are made in `scratch`."""

    def __init__(self, scratch: Path, seconds: float) -> None:
        self._scratch, self._seconds = scratch, seconds
        self._expected: dict[Settings, list[Call]] = {}

    def measure(self, model: str | Path, **options: Any) -> Result:
        settings = Settings(model, force_model=True, split=False, **options)
        on_cpu = replace(settings, device="cpu", backend="onnxruntime", precision="auto")
        if on_cpu not in self._expected:
            with Basecaller.from_settings(on_cpu) as caller:
                self._expected[on_cpu] = list(caller.call(READS))
        with Basecaller.from_settings(settings) as caller:
            pairs = list(zip(caller.call(READS), self._expected[on_cpu], strict=True))
            end_to_end = self._end_to_end(caller)
        bases = sum(max(len(call.sequence), len(other.sequence)) for call, other in pairs)
        return Result(
            str(caller.hardware),
            100 * sum(shared_bases(*pair) for pair in pairs) / max(bases, 1),
            float(np.mean([call.mean_qscore - other.mean_qscore for call, other in pairs])),
            slots_alone(caller, self._seconds / 2),  # Now that the caller's slots are closed.
            end_to_end,
        )

    def _end_to_end(self, caller: Basecaller) -> float:
        """On ever more reads. One read's time is taken off, as that goes on starting processes."""
        reads, start_up = 1, self._time(caller, 1)
        while True:
            reads = min(3 * reads, MOST_READS)
            elapsed = self._time(caller, reads) - start_up
            if elapsed >= max(self._seconds / 2, start_up) or reads == MOST_READS:
                return (reads - 1) * READ_SAMPLES / elapsed

    def _time(self, caller: Basecaller, reads: int) -> float:
        if not (path := self._scratch / f"{reads}.pod5").exists():
            with pod5.Writer(path) as writer:
                for read in _long_reads(reads):
                    writer.add_read(read)
        with Path(os.devnull).open("wb") as sink:
            began = time.perf_counter()
            call_to_stream(caller, find_parts(path), sink, Job(), Hooks(), compress=True)
            return time.perf_counter() - began


def _long_reads(count: int) -> Iterator[pod5.Read]:
    with pod5.Reader(READS) as reader:
        reads = [record.to_read() for record in reader.reads()]
    signal, like_first = np.concatenate([read.signal for read in reads]), partial(replace, reads[0])
    starts = np.random.default_rng(0).integers(len(signal) - READ_SAMPLES, size=count)
    for number, start in enumerate(starts):
        yield like_first(read_id=UUID(int=number), signal=signal[start : start + READ_SAMPLES])
