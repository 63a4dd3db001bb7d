"""Production runs: kills, memory, the cost of a run folder, and inputs at the extremes.

python benchmarks/runs.py [kills] [memory] [overhead] [long_read] [many_files]
"""

import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from catcaller.engine import open_reads
from common import CATCALLER, TRAIN, peak_megabytes, require_data, show, timed, write_pod5

BASECALL = [*CATCALLER, "basecall", "-x", "cpu"]
KILLS, FILES = 50, 100_000


def records(folder: Path) -> list[str]:
    """In FASTQ, whose every line holds part of a record."""
    lines = [line for path in folder.glob("fastq_*/*") for line in path.read_text().splitlines()]
    return sorted("\n".join(lines[at : at + 4]) for at in range(0, len(lines), 4))


def kills(scratch: Path) -> None:
    """Most attempts are killed before their first commit, and some after several."""
    command = [*BASECALL, TRAIN / "yeast.pod5", TRAIN / "ecoli.pod5", "--emit-fastq", "-o"]
    seconds = timed([*command, scratch / "unbroken"]).seconds
    random.seed(0)
    killed = runs = differing = 0
    while killed < KILLS:
        runs += 1
        while True:
            process = subprocess.Popen(
                [*map(str, command), scratch / f"run{runs}"], stderr=subprocess.DEVNULL
            )
            try:
                assert process.wait(random.uniform(0, 1) ** 4 * 1.2 * seconds) == 0
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                killed += 1
        differing += records(scratch / f"run{runs}") != records(scratch / "unbroken")
    show(
        f"of {runs} runs with {killed} kills, those that differ from an unbroken one",
        differing,
        most=0,
    )


def memory(scratch: Path) -> None:
    signals = [read.signal for read in open_reads(TRAIN / "yeast.pod5")]
    small, large = (
        peak_megabytes(
            [
                *BASECALL,
                write_pod5(scratch / f"{n}.pod5", signals * n),
                "-o",
                scratch / f"memory{n}",
            ]
        )
        for n in (1, 10)
    )
    show("peak memory", small, "MB", most=500)
    show("its growth at ten times the input", 100 * (large / small - 1), "%", most=10)


def overhead(scratch: Path) -> None:
    command = [*BASECALL, TRAIN / "yeast.pod5", TRAIN / "zymo_rrna.pod5", "-t", 1]
    times = [
        (timed(command).seconds, timed([*command, "-o", scratch / f"timed{n}"]).seconds)
        for n in range(2)
    ]
    stream, folder = np.min(times, axis=0)
    show(
        f"a run folder's time over standard output's {stream:.1f} s",
        100 * (folder / stream - 1),
        "%",
        most=5,
    )


def long_read(scratch: Path) -> None:
    signal = np.resize(
        np.concatenate([read.signal[2000:] for read in open_reads(TRAIN / "klebsiella.pod5")]),
        50_000_000,
    )
    command = [
        *BASECALL,
        write_pod5(scratch / "long.pod5", [signal]),
        "--emit-moves",
        "-o",
        scratch / "long",
    ]
    began = time.perf_counter()
    show("peak memory for one read of 50 million samples", peak_megabytes(command), "MB")
    show("its speed", len(signal) / (time.perf_counter() - began), "samples/s")


def many_files(scratch: Path) -> None:
    """With little signal in each, so that the cost of a file shows."""
    signal = next(open_reads(TRAIN / "klebsiella.pod5")).signal[5000:5300]
    with h5py.File(scratch / "template", "w") as file:
        file["Raw/Reads/Read_1/Signal"] = signal
        file["Raw/Reads/Read_1"].attrs["read_id"] = np.bytes_("XXXXXXXX")
        file.create_group("UniqueGlobalKey/channel_id").attrs["sampling_rate"] = 4000.0
    template = (scratch / "template").read_bytes()
    for number in range(FILES):
        (folder := scratch / "files" / str(number // 4000)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.fast5").write_bytes(template.replace(b"XXXXXXXX", b"%08d" % number))
    began = time.perf_counter()
    show(
        f"peak memory for {FILES:,} files",
        peak_megabytes([*BASECALL, scratch / "files", "-o", scratch / "many"]),
        "MB",
        most=500,
    )
    show("time a file", 1000 * (time.perf_counter() - began) / FILES, "ms")
    show(
        "reads in the summary",
        len((scratch / "many/sequencing_summary.txt").read_text().splitlines()) - 1,
        least=FILES,
    )


if __name__ == "__main__":
    require_data()
    for benchmark in (kills, memory, overhead, long_read, many_files):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with TemporaryDirectory() as scratch_folder:
                benchmark(Path(scratch_folder))
