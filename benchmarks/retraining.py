"""The speed of labelling and of training, safe fine-tuning, and what the simulator is worth.

python benchmarks/retraining.py [labelling] [step] [fine_tuning] [simulator]
"""

import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import numpy as np
from accuracy import score
from catcaller.analysis.call_files import read_calls
from catcaller.engine import Basecaller, open_reads
from catcaller.engine.finish.align import load_aligner
from catcaller.training.fit.recipe import Recipe
from catcaller.training.train import train
from common import (
    CATCALLER,
    DATA,
    REFERENCES,
    TEST_SETS,
    TRAIN,
    peak_megabytes,
    require_data,
    show,
    timed,
    write_pod5,
)

TABLE = ("--pore-table", DATA / "pores" / "r9.4_6mer.tsv")


def prepare(name: str, output: Path, *options: object) -> list[object]:
    inputs = [TRAIN / f"{name}.pod5", "--reference", REFERENCES / f"{name}.fa.gz"]
    return [*CATCALLER, "prepare", *inputs, "-o", output, *options]


def mean_identity(model: str | Path) -> float:
    with Basecaller(model, device="cpu", trim=False, split=False) as caller:
        results = [
            score(caller.call(path), load_aligner(REFERENCES / f"{name}.fa.gz"))
            for name, path in TEST_SETS.items()
        ]
    return float(np.mean([result.median_identity for result in results]))


def trained_identity(source: list[Path], run: Path, *options: object) -> float:
    timed([*CATCALLER, "train", *source, "-o", run, *options])
    timed([*CATCALLER, "export", run, "-o", run.with_suffix(".model")])
    return mean_identity(run.with_suffix(".model"))


def labelling(scratch: Path) -> None:
    reads, calls_file = (
        list(open_reads(TRAIN / "klebsiella.pod5")),
        TRAIN / "klebsiella.calls.fa.gz",
    )
    for name, options in (("a pore table", TABLE), ("the model", ())):
        usage = timed(
            prepare("klebsiella", scratch / name, "--calls", calls_file, "-t", 1, *options)
        )
        rate = sum(len(read.signal) for read in reads) / usage.cpu_seconds
        show(f"prepare, given calls, against {name}", rate, "samples a CPU-second", least=1_000_000)
    calls, peaks = {record.name: record.sequence for record in read_calls(calls_file)}, []
    for copies in (1, 10):
        text = "".join(
            f">{UUID(int=n)}\n{calls[read.read_id]}\n" for n, read in enumerate(reads * copies)
        )
        (scratch / "calls.fa").write_text(text)
        command = prepare(
            "klebsiella",
            scratch / f"data{copies}",
            "--calls",
            scratch / "calls.fa",
            "-t",
            1,
            *TABLE,
        )
        command[command.index("prepare") + 1] = write_pod5(
            scratch / f"{copies}.pod5", [read.signal for read in reads] * copies
        )
        peaks.append(peak_megabytes(command))
    show(
        f"growth of its {peaks[0]:.0f} MB at ten times the input",
        100 * (peaks[1] / peaks[0] - 1),
        "%",
        most=10,
    )


def step(scratch: Path) -> None:
    """Whole steps on one thread, by CPU time, once any compiling is over."""
    timed(prepare("yeast", scratch / "yeast", "--calls", TRAIN / "yeast.calls.fa.gz"))
    for preset, precision in product(("fast", "hac"), ("mixed", "fp32")):
        clock: list[float] = []
        state = train(
            [scratch / "yeast"],
            scratch / f"{preset}_{precision}",
            init=preset,
            threads=1,
            on_progress=lambda _, clock=clock: clock.append(time.process_time()),
            **{"steps": 10, "window_frames": 256, "replay": 0, "validation_windows": 1},
            precision=precision,
            compile=True,
        )
        recipe = Recipe.from_dict(state.recipe)
        rate = recipe.batch * recipe.window / np.median(np.diff(clock))
        show(f"training {preset}, {precision}", rate, "samples a CPU-second")


def fine_tuning(scratch: Path) -> None:
    timed(prepare("yeast", scratch / "yeast"))
    tuned = trained_identity([scratch / "yeast"], scratch / "run", "--init", "fast", "--steps", 200)
    show(
        "mean identity lost by 200 steps on yeast",
        mean_identity("fast") - tuned,
        "points",
        most=0.3,
    )


def simulator(scratch: Path) -> None:
    datasets = [scratch / name for name in TEST_SETS]
    for dataset in datasets:
        timed(prepare(dataset.name, dataset))
    timed([*CATCALLER, "simulate", *datasets, *TABLE, "-t", 1, "-o", scratch / "fitted.npz"])
    timed(
        [
            *CATCALLER,
            "simulate",
            *TABLE,
            "--chemistry",
            "r9.4.1:4000:450",
            "-o",
            scratch / "table.npz",
        ]
    )
    options = [
        "--steps",
        "1000",
        "--batch",
        "16",
        "--learning-rate",
        "0.016",
        "--compile",
        "-t",
        "1",
    ]
    found = {}
    for name, source in (
        ("real", datasets),
        ("fitted", [scratch / "fitted.npz"]),
        ("table", [scratch / "table.npz"]),
    ):
        show(
            f"mean identity after 1,000 steps on {name} signal",
            identity := trained_identity(source, scratch / name, *options),
            "%",
        )
        found[name] = identity
    show(
        "the fitted simulator behind real reads", found["real"] - found["fitted"], "points", most=3
    )


if __name__ == "__main__":
    require_data()
    for benchmark in (labelling, step, fine_tuning, simulator):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with TemporaryDirectory() as folder:
                benchmark(Path(folder))
