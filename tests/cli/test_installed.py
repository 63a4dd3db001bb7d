"""Every other command, once, as the installed program in a fresh process."""

import json
import subprocess
import sysconfig
from pathlib import Path

from catcaller.engine.models.description import Model
from helpers import TINY


def test_from_simulated_reads_to_a_model_and_its_figures(tmp_path):
    def run(line):
        program = Path(sysconfig.get_path("scripts")) / "catcaller"
        done = subprocess.run(
            [program, *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    (tmp_path / "tiny.toml").write_text(TINY.replace("fraction = 0.2", "fraction = 0"))
    truth = "--reference reads/truth.fasta"
    assert "dna_r9.4.1_catcaller_fast" in run("models")
    assert "called a test signal" in run("doctor")
    run("simulate -n 3 --length 1500 -t 1 -o reads")
    run("basecall reads -t 1 -o calls")
    run(f"evaluate calls {truth} --json figures.json")
    assert json.loads((tmp_path / "figures.json").read_text())["calls"]["median_identity"] > 75
    assert "unclassified  3" in run("demux calls --kit-name SQK-RBK004 -o sorted")
    run("report calls -o page.html")
    assert "N50" in (tmp_path / "page.html").read_text()
    assert "of 3 reads" in run(f"prepare reads {truth} --calls calls -t 1 -o data")
    assert "trained 2 steps" in run("train data --recipe tiny.toml --steps 2 -t 1 -x cpu -o run")
    assert "not calibrated" in run("export run -o model")
    assert Model.load(tmp_path / "model").training["steps"] == 2
    assert "not calibrated" in (tmp_path / "model/README.md").read_text()
