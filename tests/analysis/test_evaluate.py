import json
import subprocess
import sys

import numpy as np
import pytest
from catcaller.analysis.sequence import decode
from catcaller.engine.finish.barcodes import reverse_complement
from helpers import (
    DATA,
    in_process,
    needs_data,
)


def test_evaluate_counts_errors_of_each_kind(tmp_path, random):
    # No two neighbours are alike, so each planted error has one best alignment.
    genome = decode((np.cumsum(random.integers(1, 4, 4000)) % 4).astype(np.uint8))
    other = {
        base: next(b for b in "ACGT" if b not in genome[at - 1 : at + 2])
        for at, base in ((300, 0), (600, 1), (900, 2))
    }
    call = (
        genome[:300]
        + other[0]
        + genome[301:600]
        + other[1]
        + genome[601:900]
        + other[2]
        + genome[900:1200]
        + genome[1203:2000]
    )
    (tmp_path / "ref.fa").write_text(f">g\n{genome}\n")
    (tmp_path / "calls.fq").write_text(
        f"@a\n{call}\n+\n{'5' * len(call)}\n@b\n{genome[2000:]}\n+\n{'5' * 2000}\n"
    )
    in_process(
        "evaluate",
        tmp_path / "calls.fq",
        "--reference",
        tmp_path / "ref.fa",
        "--reads",
        3,
        "--json",
        tmp_path / "e.json",
        "--plots",
        tmp_path / "e.html",
    )
    (found,) = json.loads((tmp_path / "e.json").read_text()).values()
    assert [found[kind] for kind in ("mismatches", "insertions", "deletions")] == pytest.approx(
        [2 / 40, 1 / 40, 3 / 40]
    )
    assert found["median_identity"] == pytest.approx(100 * 1995 / 2001)
    assert found["by_quality"] == [
        {"predicted": 20, "columns": 4001, "real": pytest.approx(-10 * np.log10(6 / 4001))}
    ]
    assert "By homopolymer length" in (tmp_path / "e.html").read_text()


@needs_data
def test_evaluate_agrees_with_the_independent_script(tmp_path):
    calls, reference = DATA / "r9/train/yeast.calls.fa.gz", DATA / "refs/yeast.fa.gz"
    in_process(
        "evaluate", calls, "--reference", reference, "--reads", 240, "--json", tmp_path / "e.json"
    )
    (found,) = json.loads((tmp_path / "e.json").read_text()).values()
    printed = subprocess.check_output(
        [sys.executable, DATA.parent / "tools/identity.py", reference, calls, "240"], text=True
    )
    percent, bases = found["median_identity"], found["aligned_bases"]
    assert printed == f"median identity {percent:.2f}%, {bases} bases aligned\n"


def test_evaluate_reports_each_lengths_bias_and_the_consensus(tmp_path, random, capsys):
    def flank():
        # No runs, and no A to join the runs between them.
        return decode((np.cumsum(random.integers(1, 3, 4000)) % 3 + 1).astype(np.uint8))

    flanks = [flank() for _ in range(6)]

    def joined(*inserts):
        return "".join(a + b for a, b in zip(flanks, (*inserts, ""), strict=True))

    (tmp_path / "ref.fa").write_text(f">g\n{joined('A' * 5, 'A' * 6, 'A' * 7, 'A', 'ACA')}\n")
    # Seven of twelve outvote the rest, but five do not.
    many, few = (
        joined("AAAA", "A" * 8, "A" * 7, "", "AGA"),
        joined("A" * 5, "A" * 6, "A" * 6, "A", "ACA"),
    )
    calls = [many] * 4 + [reverse_complement(many)] * 3 + [few] * 5
    for name, count in (("deep", 12), ("shallow", 9)):
        records = (f">{number}\n{call}\n" for number, call in enumerate(calls[:count]))
        (tmp_path / f"{name}.fa").write_text("".join(records))
    files = tmp_path / "deep.fa", tmp_path / "shallow.fa"
    in_process(
        "evaluate", *files, "--reference", tmp_path / "ref.fa", "--json", tmp_path / "e.json"
    )
    deep, shallow = json.loads((tmp_path / "e.json").read_text()).values()
    rows = {row["length"]: row for row in deep["by_homopolymer"]}
    found = [[rows[length][name] for name in ("short", "long", "bias")] for length in (5, 6, 7)]
    assert np.allclose(12 * np.array(found), [[700, 0, -7], [0, 700, 14], [500, 0, -5]])
    one = 1e5 / 24_022
    assert deep["consensus"] == pytest.approx(
        {"bases": 24_022, "depth": 12, "errors": 4 * one, "other_insertions": 0}
        | dict.fromkeys(("mismatches", "short_runs", "long_runs", "other_deletions"), one)
    )
    assert shallow["consensus"] is None
    assert "called short" in (printed := capsys.readouterr().out) and "short runs" in printed
