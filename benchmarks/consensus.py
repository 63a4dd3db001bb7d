"""Polishes lambda with racon from a model's calls, and counts the errors that are left.

python benchmarks/consensus.py [MODEL]

It needs minimap2 and racon. The reads are the three lambda sets, which the models were trained on.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from catcaller.analysis.consensus import LONG_RUN
from catcaller.analysis.homopolymers import CalledRuns
from catcaller.engine.support.fastx import read_fastx
from catcaller.training.fit.validation import aligned
from common import CATCALLER, REFERENCES, TRAIN, require_data, show

READS = [TRAIN / f"lambda_{name}.pod5" for name in ("flongle", "long", "rapid")]
REFERENCE = REFERENCES / "lambda.fa.gz"
ROUNDS = 2
MOST_ERRORS = {"fast": 220, "hac": 120}


def run(output: Path, *command: str | Path) -> Path:
    with output.open("wb") as file:
        subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL, check=True)
    return output


def polished(calls: Path) -> str:
    draft = REFERENCE
    for number in range(ROUNDS):
        overlaps = run(calls.with_name("overlaps.paf"), "minimap2", "-x", "map-ont", draft, calls)
        draft = run(calls.with_name(f"round{number}.fa"), "racon", calls, overlaps, draft)
    return next(read_fastx(draft)).sequence


def errors_by_kind(consensus: str) -> dict[str, float]:
    """In 100 kb. Racon cuts the ends that few reads cover, which is not counted."""
    columns = aligned(consensus, next(read_fastx(REFERENCE)).sequence, free_ends=True)
    runs = CalledRuns.of(columns)
    excess = (runs.called_lengths - runs.lengths)[runs.lengths >= LONG_RUN]
    counts = {
        "all": np.sum(~columns.matches),
        "bases missing from long homopolymers": -excess[excess < 0].sum(),
        "bases added to them": excess[excess > 0].sum(),
        "mismatches": np.sum(~columns.matches & columns.in_call & columns.in_reference),
    }
    return {kind: 1e5 * count / len(columns.reference) for kind, count in counts.items()}


def main(model: str) -> None:
    require_data()
    with TemporaryDirectory() as folder:
        command = *CATCALLER, "basecall", "--emit-fastq", "-m", model
        errors = errors_by_kind(polished(run(Path(folder, "calls.fastq"), *command, *READS)))
    show("consensus errors in 100 kb", errors.pop("all"), most=MOST_ERRORS.get(model))
    for kind, rate in errors.items():
        show(f"  of which {kind}", rate)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "hac")
