"""How fast the host could feed and drain a GPU: POD5 to BAM, with the GPU's answers replayed.

python benchmarks/host.py
"""

import os
import resource
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from catcaller.engine import Basecaller, Job, Settings, open_reads
from catcaller.engine.backends import MAX_BATCH_SAMPLES, Hardware
from catcaller.engine.backends.onnx_cpu import CpuSlot
from catcaller.engine.models.description import Model
from catcaller.engine.readers import ReaderProcess, find_parts
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from catcaller.engine.settings import available_cores
from catcaller.engine.signal.scaling import measure_signal
from catcaller.engine.signal.windows import Windows, count_windows, fill_windows
from catcaller.ext.search import CODES_PER_NAT
from common import TRAIN, require_data, show, write_pod5
from numpy.typing import NDArray

READ_SAMPLES, DISTINCT_READS, COPIES = 45_000, 60, 100


class Replay(Hardware):
    """Gives the 8-bit codes that a GPU would, for reads that repeat in the recorded order.

    At over 100 MB, the recording is as cold in the cache as a fresh download would be.
    """

    def __init__(self, model: Model, signals: list[NDArray[np.int16]]) -> None:
        super().__init__("replay", "fp32")
        slot, self.rows = CpuSlot(model, model.graph), {}
        self.codes = np.full(
            (len(signals) * (READ_SAMPLES // 3000), model.frames, model.scores_per_frame),
            255,
            np.uint8,
        )
        for signal in signals:
            scaling = measure_signal(signal, model.scaling)
            windows = Windows.empty(
                count_windows((scaling.end - scaling.start) // model.stride, model), model.window
            )
            fill_windows(windows, signal, scaling, 0, model)
            for window, posterior in zip(windows.signal, slot.run(windows), strict=True):
                row = self.rows[window[:32].tobytes()] = len(self.rows)
                self.codes[row, : posterior.shape[1]] = np.rint(
                    -CODES_PER_NAT * np.log(posterior[0] + 1e-20)
                ).clip(0, 255)

    def slots(self, model: Model, settings: Settings) -> tuple[list[Any], int]:
        return [lambda _: nullcontext(self)] * settings.streams, 1 << (
            MAX_BATCH_SAMPLES // model.window
        ).bit_length() - 1

    def run(self, windows: Windows) -> Iterator[NDArray[np.uint8]]:
        done = 0
        while done < len(windows):
            first = self.rows[windows.signal[done, :32].tobytes()]
            count = min(len(windows) - done, len(self.rows) - first)
            yield self.codes[first : first + count]
            done += count


def cpu_seconds() -> float:
    return sum(
        sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


def measure(replay: Replay, path: Path, **options: Any) -> tuple[float, float]:
    """Samples a CPU-second, the reader's process included, and samples a second."""
    results = []
    for _ in range(3):
        with (
            Basecaller(device="cpu", **options) as caller,
            path.with_suffix(".bam").open("wb") as bam,
        ):
            caller.hardware = replay
            cpu, clock = cpu_seconds(), time.perf_counter()
            with ReaderProcess() as reader:
                counts, _ = call_to_stream(
                    caller, reader, find_parts(path), bam, Job(), Hooks(), compress=True
                )
            results.append(
                (
                    counts.samples / (cpu_seconds() - cpu),
                    counts.samples / (time.perf_counter() - clock),
                )
            )
    return max(results)


def main() -> None:
    require_data()
    reads = (
        read for name in ("klebsiella", "yeast") for read in open_reads(TRAIN / f"{name}.pod5")
    )
    signals = [read.signal[:READ_SAMPLES] for read in reads if len(read.signal) > READ_SAMPLES][
        :DISTINCT_READS
    ]
    with TemporaryDirectory() as folder, Basecaller(device="cpu") as caller:
        replay = Replay(caller.models[0], signals)
        path = write_pod5(Path(folder, "reads.pod5"), signals * COPIES)
        os.sched_setaffinity(0, sorted(cores := os.sched_getaffinity(0))[:1])
        plain = measure(replay, path, threads=1, trim=False, split=False)
        finished = measure(replay, path, threads=1, kit="SQK-NBD114-96")
        one = measure(replay, path, threads=1)
        os.sched_setaffinity(0, cores)
        show("POD5 to BAM on one core", one[0] / 1e6, "million samples a CPU-second", least=30)
        show(
            "time added by trimming, splitting and 96 barcodes",
            100 * (plain[0] / finished[0] - 1),
            "%",
            most=20,
        )
        show(f"on {available_cores()} cores", measure(replay, path)[1] / 1e6, "million samples/s")


if __name__ == "__main__":
    main()
