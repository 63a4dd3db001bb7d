"""Command lines as Dorado's users write them, with only the program's name changed."""

import csv
import gzip
import json
import os
import shlex
import subprocess

import numpy as np
import pysam
import pytest
from catcaller.engine import CatcallerError
from catcaller.engine.finish.adapters import LIGATION
from catcaller.engine.finish.kits import load_kit
from catcaller.engine.models.lookup import model_setting
from catcaller.engine.support.fastx import read_fastx, reverse_complement
from helpers import COMMAND, catcaller, in_process, random_dna, read_id, sam_records, write_pod5

KIT = "SQK-RBK004"
OWNERS = {read_id(n): f"barcode0{n % 2 + 1}" for n in range(4)}


@pytest.fixture(scope="module")
def bench(tmp_path_factory, signal_of, model):
    """Four reads of two barcodes, in the opposite order to their places on the reference."""
    folder, end = tmp_path_factory.mktemp("bench"), load_kit(KIT).ends[0]
    genome = random_dna(np.random.default_rng(3), 2400)
    inserts = [genome[1800:], reverse_complement(genome[1200:1800]), genome[600:1200], genome[:600]]
    marks = [LIGATION + end.outer + end.barcodes[name] + end.inner for name in OWNERS.values()]
    signals = [
        signal_of(genome[:30] + mark + insert) for mark, insert in zip(marks, inserts, strict=True)
    ]
    write_pod5(folder / "pod5s" / "pass" / "a.pod5", signals)
    (folder / "ref.fa").write_text(f">chr\n{genome}\n")
    (folder / "targets.bed").write_text("chr\t0\t100\n")
    (folder / "sheet.csv").write_text(
        f"kit,barcode,alias,type\n{KIT},barcode01,liver,\n{KIT},barcode02,lung,\n"
        f"{KIT},barcode03,water,no_template_control\n"
    )
    (folder / "models").mkdir()
    (folder / "models" / "dna_r9.4.1_e8_sup@v3.6").symlink_to(model.path)
    return folder


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def sorted_into(folder, pattern):
    found = {}
    for path in folder.glob(pattern):
        is_bam = path.suffix == ".bam"
        names = (
            [r.query_name for r in sam_records(path)]
            if is_bam
            else [r.name for r in read_fastx(path)]
        )
        found |= dict.fromkeys(names, path.name.split(".")[0])
    return found


def test_ten_of_dorados_lines(bench):
    def run(line):
        line = line.replace("dorado", shlex.join(COMMAND))
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=bench,
            capture_output=True,
            text=True,
            env=os.environ | {"KIT": KIT},
        )
        assert done.returncode == 0, done.stderr

    run("dorado basecaller fast pod5s/ -r -v -x cpu --kit-name $KIT --emit-summary > calls.bam")
    written = rows(bench / "sequencing_summary.txt")
    assert {row["read_id"]: row["barcode_arrangement"] for row in written} == OWNERS

    run("dorado summary calls.bam > summary.tsv")
    for made, own in zip(rows(bench / "summary.tsv"), written, strict=True):
        for key in own.keys() - {"barcode_score"}:
            assert made[key] == own[key] or float(made[key]) == pytest.approx(
                float(own[key]), abs=0.0011
            )

    run("dorado demux --output-dir split --no-classify calls.bam")
    assert sorted_into(bench / "split", "*.bam") == OWNERS
    records = sam_records(bench / "split" / "barcode01.bam")
    assert [group["SM"] for group in records[0].header["RG"]] == ["barcode01"]
    assert [r.to_string() for r in records] == [
        r.to_string() for r in sam_records(bench / "calls.bam")[::2]
    ]

    run("dorado demux -t 4 --emit-fastq --no-classify --emit-summary -o fq calls.bam --compress")
    assert sorted_into(bench / "fq", "*.fastq.gz") == OWNERS
    assert {
        r["read_id"]: r["alias"] for r in rows(bench / "fq" / "sequencing_summary.txt")
    } == OWNERS

    run("dorado basecaller fast@latest pod5s --no-trim | dorado demux --kit-name $KIT -o piped")
    assert sorted_into(bench / "piped", "*.bam") == OWNERS

    run(
        "dorado basecaller sup@v3.6 pod5s --models-directory models --trim adapters --kit-name $KIT"
        " --min-qscore 5 --emit-fastq --compress > calls.fastq.gz"
    )
    kept = gzip.decompress((bench / "calls.fastq.gz").read_bytes()).splitlines()[1::4]
    for bases, trimmed in zip(kept, sam_records(bench / "calls.bam"), strict=True):
        assert 70 < len(bases) - trimmed.query_length < 150

    run(
        "dorado basecaller models/dna_r9.4.1_e8_sup@v3.6 pod5s --reference ref.fa --trim none"
        ' --mm2-opts "-k 13 -w 8 -Y --secondary no" --bed-file targets.bed --emit-moves --emit-cram'
        " > aligned.cram"
    )
    aligned = sam_records(bench / "aligned.cram")
    assert [(r.flag, r.get_tag("bh")) for r in aligned] == [(0, 0), (16, 0), (0, 0), (0, 1)]

    run("dorado demux --kit-name $KIT --no-trim --sort-bam --output-dir placed aligned.cram")
    assert sorted_into(bench / "placed", "*.bam") == OWNERS
    with pysam.AlignmentFile(bench / "placed" / "barcode02.bam") as file:
        assert [record.query_name for record in file.fetch("chr")] == [read_id(3), read_id(1)]

    run("dorado demux --kit-name $KIT --emit-fastq -o trimmed aligned.cram")
    expected = {r.query_name: r.query_sequence for r in sam_records(bench / "calls.bam")}
    found = [r for path in (bench / "trimmed").iterdir() for r in read_fastx(path)]
    assert {record.name: record.sequence for record in found} == expected
    assert not any("NM:i" in record.comment for record in found)

    run("dorado basecaller fast pod5s --sample-sheet sheet.csv --reference ref.fa -b 0 -o run")
    (path,) = (bench / "run" / "bam_pass" / "liver").glob("*.bam")
    with pysam.AlignmentFile(path) as file:
        assert [record.query_name for record in file.fetch("chr")] == [read_id(2), read_id(0)]
    manifest = json.loads((bench / "run" / "manifest.json").read_text())
    samples = manifest["samples"]
    assert {name: s["passed_reads"] for name, s in samples.items()} == {
        "liver": 2,
        "lung": 2,
        "water": 0,
    }
    assert samples["water"]["type"] == "no_template_control"
    page = (bench / "run" / "report.html").read_text()
    for text in (KIT, manifest["catcaller_version"], *manifest["runs"][0].values(), "<td>water"):
        assert text in page
    in_process("report", bench / "run", "-o", bench / "again.html")
    assert (bench / "again.html").read_text() == page


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("basecaller hac,5mCG_5hmCG pod5s", "does not call modified bases"),
        ("basecaller hac pod5s --modified-bases 5mC 6mA", "does not call modified bases"),
        ("basecaller hac pod5s --resume-from=old.bam", "run folder"),
        ("basecaller hac pod5s --trim primers", "does not trim primers"),
        ("basecaller hac@v5.0.0 pod5s", "--models-directory"),
        ("basecaller hac pod5s -m fast", "first argument is the model"),
        ("basecaller pod5s", "give the model and then the reads"),
        ("basecaller hac pod5s --compress", "for FASTQ and FASTA"),
        ("basecaller hac pod5s --bed-file a.bed", "need a reference"),
        ("demux a.bam -o out --no-classify --kit-name SQK-RBK004", "no effect with --no-classify"),
    ],
)
def test_what_we_lack_is_refused_by_name(line, cause):
    with pytest.raises(CatcallerError, match=cause):
        in_process(*line.split())


def test_a_command_that_we_lack_is_refused_by_name():
    assert "does not call duplex reads" in catcaller("duplex", "hac", "pod5s", status=2).log


def test_a_tier_is_the_newest_of_each_chemistry_in_the_directory(tmp_path):
    r9, r10 = "dna_r9.4.1_e8_hac@v3.3", "dna_r10.4.1_e8.2_400bps_hac@v"
    for name in (r9, f"{r10}5.9.0", f"{r10}5.10.0", f"{r10}5.10.0_5mC@v1", "rna004_hac@v5.9.0"):
        (tmp_path / name).mkdir()
    assert model_setting("hac", tmp_path) == f"{tmp_path / r10}5.10.0,{tmp_path / r9}"
    assert model_setting("hac@v5.9.0", tmp_path) == f"{tmp_path / r10}5.9.0"
    assert model_setting("fast", tmp_path) == "fast"
