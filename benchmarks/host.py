"""How fast the host could feed and drain a GPU: POD5 to BAM, with the device's calls replayed.

The search is left out; `gpu.py` times it. Needs py-spy, the right to trace its own parent, and
6 GB of temporary space: the input is large so that the start of the processes counts for little.

    python benchmarks/host.py
"""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from catcaller.engine import Basecaller, Job, Read, basecall_run, open_reads
from catcaller.engine.backends.scheduler import Scheduler
from catcaller.engine.decode.decoder import Decoded, Decoder
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.pipeline.staffing import Staffing
from catcaller.engine.readers import find_parts
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from catcaller.engine.signal.windows import Windows
from common import TRAIN, require_data, show, write_pod5
from numpy.typing import NDArray
from turns import in_turns

KIT, STREAMS, LOAD_WINDOWS, SPY_RATE = "SQK-NBD114-96", 4, 256, 200
TURN_SECONDS = 0.6


@dataclass(frozen=True)
class Case:
    bases: int
    source: str
    distinct: int
    copies: int
    least_serial: float
    least_total: float


CASES = [Case(5000, "klebsiella", 20, 5000, 1000, 60), Case(400, "salmonella", 250, 1600, 200, 25)]


class Replay(Decoder):
    """Both a GPU's slot and the search. It first records what the CPU calls in each window."""

    def __init__(self, signals: list[NDArray[np.int16]]) -> None:
        self.model = find_models("fast")[0]
        with Basecaller(device="cpu", precision="fp32", force_model=True) as caller:
            scheduler, loads = caller._scheduler(caller.models[0]), []
            submit = scheduler.submit

            def recording(cut: Callable[[], Windows]) -> Future[Decoded]:
                windows = cut()
                loads.append((self._keys(windows), submit(lambda: windows)))
                return loads[-1][1]

            scheduler.submit = recording  # pyright: ignore
            list(caller.call(Read("", each) for each in signals))
        self.keys, order = np.unique(np.concatenate([keys for keys, _ in loads]), return_index=True)
        self.bases = np.concatenate([load.result().bases for _, load in loads])[order]
        self.qualities = np.concatenate([load.result().qualities for _, load in loads])[order]

    @staticmethod
    def _keys(windows: Windows) -> NDArray[np.int64]:
        return windows.signal[:, :4].copy().view(np.int64)[:, 0]

    def run(self, windows: Windows) -> Iterator[Any]:
        yield np.searchsorted(self.keys, self._keys(windows))

    def _decode(self, posterior: Any, frames: Any, decoded: Decoded, first: int) -> None:
        rows = slice(first, first + len(posterior))
        self.bases.take(posterior, 0, decoded.bases[rows], "clip")
        self.qualities.take(posterior, 0, decoded.qualities[rows], "clip")

    def caller(self, cores: int, workers: int | None = None) -> Basecaller:
        caller: Any = Basecaller(device="cpu", precision="fp32", threads=cores, kit=KIT)
        super().__init__(self.model, 3, 0, caller._pool)
        slots = [lambda _: nullcontext(self)] * STREAMS
        caller._schedulers[self.model.name] = Scheduler(self.model, slots, LOAD_WINDOWS, self)
        staffing = Staffing.of(cores, on_gpu=True)
        caller.staffing = replace(staffing, workers=workers or staffing.workers)
        return caller


def cpu_seconds() -> float:
    return sum(
        sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


@contextmanager
def thread_times() -> Iterator[list[float]]:
    """The CPU time of this thread, and of every one that starts and ends meanwhile."""
    times, run, began = [], threading.Thread.run, time.thread_time()
    threading.Thread.run = lambda self: (run(self), times.append(time.thread_time()))  # pyright: ignore
    yield times
    threading.Thread.run = run
    times.append(time.thread_time() - began)


@contextmanager
def gil_time(scratch: Path) -> Iterator[list[float]]:
    """By sampling. It errs high, as it counts a holder that is waiting for a core. More cores would
    end that wait, so the child processes get a core only when this one has no use for it."""

    def giving_way(*arguments: Any, **options: Any) -> subprocess.Popen[bytes]:
        child = start(*arguments, **options)
        os.sched_setscheduler(child.pid, os.SCHED_IDLE, os.sched_param(0))
        return child

    start = subprocess.Popen
    options = f"--gil --idle --nonblocking --format raw --rate {SPY_RATE} --pid {os.getpid()}"
    command = [Path(sys.executable).with_name("py-spy"), "record", "-o", scratch / "stacks"]
    with subprocess.Popen([*command, *options.split()], stdout=subprocess.PIPE) as spy:
        assert spy.stdout and spy.stdout.readline()
        with patch("subprocess.Popen", giving_way):
            yield (seconds := [])
        spy.send_signal(signal.SIGINT)
        spy.communicate()
    stacks = (scratch / "stacks").read_text().splitlines()
    seconds.append(sum(int(stack.split()[-1]) for stack in stacks) / SPY_RATE)


@contextmanager
def run(caller: Basecaller, path: Path, to_folder: bool) -> Iterator[list[float]]:
    """Once it is left, the list has the CPU-seconds of all the work, and of the busiest thread."""
    began = cpu_seconds()
    with thread_times() as times, TemporaryDirectory(dir=path.parent) as output, caller:
        if to_folder:
            basecall_run(path, output, caller)
        else:
            with Path(output, "calls.bam").open("wb") as bam:
                call_to_stream(caller, find_parts(path), bam, Job(), Hooks(), compress=True)
        yield (spent := [])
    spent += [cpu_seconds() - began, max(times)]


def timings(replay: Replay, path: Path, to_folder: bool, cores: list[int]) -> tuple[float, ...]:
    """The gain from a second core. Then the seconds of all work, the busiest thread and the GIL."""

    def run_on(count: int, workers: int | None = None) -> AbstractContextManager[list[float]]:
        os.sched_setaffinity(0, cores[:count])
        return run(replay.caller(count, workers), path, to_folder)

    jobs = [(partial(run_on, count), TURN_SECONDS / count) for count in (1, 2)]
    (one, (work, _)), (two, (_, busiest)) = in_turns(jobs)
    sampled = run_on(2, workers=1)
    with gil_time(path.parent) as held, sampled:
        pass
    return one / two, work, busiest, held[0]


def measure(case: Case, scratch: Path) -> None:
    length, cores = 9 * case.bases, sorted(os.sched_getaffinity(0))
    reads = open_reads(TRAIN / f"{case.source}.pod5")
    long_enough = (read.signal[:length] for read in reads if len(read.signal) >= length)
    signals = list(islice(long_enough, case.distinct))
    replay, path = Replay(signals), scratch / f"{case.bases}.pod5"
    write_pod5(path, signals * case.copies)
    millions = len(signals) * case.copies * length / 1e6
    for to_folder in (False, True):
        print(f"reads of {case.bases:,} bases to a {'run folder' if to_folder else 'stream'}")
        gain, work, busiest, held = timings(replay, path, to_folder, cores)
        show("  all work", millions / work, "million samples a CPU-second", least=case.least_total)
        show("  two cores over one", gain, "times", least=1.8)
        serial = "million samples/s"
        show("  the busiest thread allows", millions / busiest, serial, least=case.least_serial)
        show("  the GIL allows", millions / held, serial, least=case.least_serial)


if __name__ == "__main__":
    require_data()
    with TemporaryDirectory() as folder:
        for case in CASES:
            measure(case, Path(folder))
