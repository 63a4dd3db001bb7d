"""The examples, and other people's tools on our output. Each runs if its tool is installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLE, ROOT, catcaller, folder_records

EXAMPLES = ROOT / "examples"
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def run(*command, cwd, **variables):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_lims_script(tmp_path):
    result = json.loads(run(sys.executable, EXAMPLES / "lims.py", EXAMPLE, "calls", cwd=tmp_path))
    assert result["status"] == "complete"
    assert result["samples"]["simulated"]["reads"] > 3


def test_the_slurm_array_job(tmp_path):
    for task in "21":
        slurm = {
            "SLURM_ARRAY_TASK_ID": task,
            "SLURM_ARRAY_TASK_COUNT": "2",
            "SLURM_CPUS_PER_TASK": "1",
        }
        run("bash", EXAMPLES / "array.sbatch", EXAMPLE, "calls", cwd=tmp_path, **slurm)
        assert (tmp_path / "calls" / "manifest.json").exists() == (task == "1")
    assert len(folder_records(tmp_path / "calls")) == 12


def test_the_snakemake_rule(tmp_path):
    run(
        "snakemake",
        "-s",
        EXAMPLES / "Snakefile",
        "--cores",
        "1",
        "--config",
        f"reads={EXAMPLE}",
        "calls=calls",
        cwd=tmp_path,
    )
    assert len(folder_records(tmp_path / "calls")) == 12


def test_the_nextflow_process(tmp_path):
    run(
        "nextflow",
        "run",
        EXAMPLES / "basecall.nf",
        "--reads",
        EXAMPLE,
        cwd=tmp_path,
        NXF_OFFLINE="true",
    )
    assert len(folder_records(tmp_path / "results" / "calls")) == 12


def test_nanoplot_reads_the_summary(tmp_path):
    catcaller("basecall", EXAMPLE, "-o", tmp_path / "calls")
    run(
        "NanoPlot",
        "--summary",
        "calls/sequencing_summary.txt",
        "--no_static",
        "--tsv_stats",
        "--only-report",
        cwd=tmp_path,
    )
    figures = dict(
        line.split("\t") for line in (tmp_path / "NanoStats.txt").read_text().splitlines()
    )
    bases = json.loads((tmp_path / "calls" / "manifest.json").read_text())["counts"]["bases"]
    assert (float(figures["number_of_reads"]), float(figures["number_of_bases"])) == (12, bases)


def test_pycoqc_reads_the_summary(tmp_path):
    catcaller("basecall", EXAMPLE, "-o", tmp_path / "calls")
    run("pycoQC", "-f", "calls/sequencing_summary.txt", "-j", "qc.json", cwd=tmp_path)
    assert (
        json.loads((tmp_path / "qc.json").read_text())["All Reads"]["basecall"]["reads_number"]
        == 12
    )
