"""What the benchmarks share: the data, timing a whole process, and reporting against a target."""

import atexit
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import UUID

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import pod5
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CATCALLER_DATA", ROOT.parent / "shared" / "data"))
TRAIN, TEST, REFERENCES = DATA / "r9" / "train", DATA / "r9" / "test", DATA / "refs"
TEST_SETS = {
    "klebsiella": TEST / "klebsiella",
    "ecoli": TEST / "ecoli.pod5",
    "yeast": TEST / "yeast.pod5",
}
EXAMPLE = ROOT / "examples" / "simulated" / "reads.pod5"
CATCALLER = [sys.executable, "-m", "catcaller.cli"]


def require_data() -> None:
    if not DATA.is_dir():
        print(f"skipped: no real reads at {DATA} (set CATCALLER_DATA)")
        sys.exit(0)


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    """With those of its child processes."""


def timed(command: Iterable[object], environment: dict[str, str] | None = None) -> Usage:
    with open(os.devnull, "wb") as sink:  # noqa: PTH123
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=sink, stderr=sink, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {process.args}")
    return Usage(time.perf_counter() - began, usage.ru_utime + usage.ru_stime)


def show(
    what: str, value: float, unit: str = "", least: float | None = None, most: float | None = None
) -> None:
    target = ""
    if least is not None or most is not None:
        met = (least is None or value >= least) and (most is None or value <= most)
        if not met:
            atexit.register(os._exit, 1)  # After the remaining figures.
        bound = f"at least {least:,}" if least is not None else f"at most {most:,}"
        target = f"  [target {bound}: {'met' if met else 'MISSED'}]"
    print(
        f"{what}: {value:,.{0 if abs(value) >= 1000 else 2}f} {unit}".rstrip() + target, flush=True
    )


def write_pod5(path: Path, signals: Iterable[NDArray[np.int16]]) -> Path:
    """As R9.4.1 reads, each with an id of its own."""
    with pod5.Reader(EXAMPLE) as reader:
        template = next(reader.reads()).to_read()
    with pod5.Writer(path) as writer:
        for number, signal in enumerate(signals):
            writer.add_read(replace(template, read_id=UUID(int=number), signal=signal))
    return path


def peak_megabytes(command: Iterable[object]) -> float:
    """The highest resident sizes of a command and of its reader process, added up."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peaks: dict[str, int] = {}
    while process.poll() is None:
        with suppress(OSError, IndexError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            for pid in (str(process.pid), *children):
                peaks[pid] = int(
                    Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
                )
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"failed: {process.args}")
    return sum(peaks.values()) / 1024
