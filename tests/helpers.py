"""What many tests need: the command, POD5 files to order, and a measure of identity."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from uuid import UUID

import edlib
import numpy as np
import pod5
import pysam
import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CATCALLER_DATA", ROOT.parent / "shared" / "data"))
EXAMPLE = ROOT / "examples" / "simulated"
COMMAND = [sys.executable, "-m", "catcaller.cli"]

needs_data = pytest.mark.skipif(
    not DATA.is_dir(), reason=f"no real reads at {DATA} (CATCALLER_DATA)"
)


def catcaller(*arguments, status=0, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, timeout=300, **options
    )
    result.log = result.stderr.decode()
    assert "Traceback" not in result.log, result.log
    assert result.returncode == status, result.log
    return result


def in_process(*arguments):
    """For the commands that import torch, which would cost seconds each time."""
    from catcaller.cli.main import app

    assert not app(list(map(str, arguments)), standalone_mode=False)


def identity(call, truth):
    return 1 - edlib.align(call, truth)["editDistance"] / max(len(call), len(truth))


def random_dna(random, length):
    return "".join(random.choice(list("ACGT"), length))


def mutate(random, sequence, edits):
    letters = list(sequence)
    for _ in range(edits):
        at = random.integers(len(letters))
        letters[at : at + random.integers(2)] = random_dna(random, random.integers(2))
    return "".join(letters)


def write_pod5(path, signals, first_id=0, **run_fields):
    with pod5.Reader(EXAMPLE / "reads.pod5") as reader:
        template = next(reader.reads()).to_read()
    run = replace(template.run_info, **run_fields)
    path.parent.mkdir(parents=True, exist_ok=True)
    with pod5.Writer(path) as writer:
        for number, signal in enumerate(signals, first_id):
            signal = np.asarray(signal, np.int16)
            writer.add_read(
                replace(template, read_id=UUID(int=number), signal=signal, run_info=run)
            )
    return path


def read_id(number):
    return str(UUID(int=number))


def sam_records(path):
    with pysam.AlignmentFile(str(path), check_sq=False) as file:
        return list(file.fetch(until_eof=True))


def folder_records(folder, kind="bam"):
    """Every record of a run folder as text, sorted."""
    records = []
    for path in folder.glob(f"{kind}_*/**/*.{kind}"):
        if kind in ("bam", "sam"):
            records += [record.to_string() for record in sam_records(path)]
        else:
            lines, size = path.read_text().splitlines(), 4 if kind == "fastq" else 2
            records += ["\n".join(lines[at : at + size]) for at in range(0, len(lines), size)]
    return sorted(records)


def summary_rows(folder):
    header, *rows = (
        line.split("\t") for line in (folder / "sequencing_summary.txt").read_text().splitlines()
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


TINY = """
batch = 8
window_frames = 96
precision = "fp32"
learning_rate = 0.02
warmup_steps = 10
validation_windows = 16
validation_fraction = 0.2
checkpoint_steps = 100
[network]
width = 32
kernels = [5, 5]
"""


def tiny(lab, **changes):
    from catcaller.training.fit.recipe import preset_recipe, read_recipe_file

    return preset_recipe("fast").changed(read_recipe_file(lab / "tiny.toml")).changed(changes)
