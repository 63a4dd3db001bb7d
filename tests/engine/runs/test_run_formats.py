"""Compressed, sorted and indexed files keep a run folder's guarantees."""

import gzip
import os
import shutil
from pathlib import Path

import pysam
import pytest
from catcaller.engine import Basecaller, Cancelled, Job, OutputError, RecordFormat, basecall_run
from catcaller.engine.runs import spools
from catcaller.engine.support.fastx import read_fastx
from catcaller.engine.support.files import sha256_of
from catcaller.engine.writers.bam import bam_header, in_blocks
from catcaller.engine.writers.cram import as_cram
from catcaller.engine.writers.records import Record
from catcaller.engine.writers.sorting import index_name
from helpers import read_id, sam_records, write_pod5

FORMATS = {
    "sorted bam": RecordFormat("bam", moves=True),
    "sorted cram": RecordFormat("cram", moves=True),
    "cram": RecordFormat("cram"),
    "fastq.gz": RecordFormat("fastq", compress=True),
}


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def aligner(tmp_path_factory, truths):
    path = tmp_path_factory.mktemp("reference") / "truth.fa"
    path.write_text(f">chr\n{''.join(reversed(truths.values()))}\n")
    with Basecaller(device="cpu", threads=1, reference=path) as caller:
        yield caller


def contents(folder, manifest):
    """Each read's bases, having checked the files against the manifest, and their indexes."""
    assert {str(p.relative_to(folder)) for p in folder.glob("*_pass/*")} == {
        name for name in manifest.files if "_pass/" in name
    }
    found = []
    for name, facts in manifest.files.items():
        path = folder / name
        assert sha256_of(path) == facts["sha256"]
        if path.suffix == ".gz":
            found += [(record.name, record.sequence) for record in read_fastx(path)]
        elif "records" in facts:
            records = sam_records(path)
            found += [(record.query_name, record.get_forward_sequence()) for record in records]
            if records[0].header.nreferences:
                with pysam.AlignmentFile(path, require_index=True) as file:
                    places = [record.reference_start for record in file.fetch("chr")]
                assert places == sorted(r.reference_start for r in records if not r.is_unmapped)
                assert places
    return sorted(found)


@pytest.mark.parametrize("name", FORMATS)
def test_kills_changes_and_losses(name, caller, aligner, example_reads, tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "RECORDS_A_FILE", 3)
    monkeypatch.setattr("catcaller.engine.report.write_page", lambda path, *_: path.write_text(""))
    caller, folder = aligner if "sorted" in name else caller, tmp_path / "out"
    signals = [read.signal[:5000] for read in example_reads[:5]]
    write_pod5(tmp_path / "in" / "a.pod5", signals)

    def run():
        return contents(folder, basecall_run(tmp_path / "in", folder, caller, Job(FORMATS[name])))

    def expected():
        return [(read_id(n), call.sequence) for n, call in enumerate(caller.call(signals))]

    # The attempts die before the first file's rename, and then before the next rename after one.
    rename = os.replace
    for survived in (0, 1):
        left = [survived]

        def dying(source, target, left=left):
            left[0] -= "_pass" in str(target)
            if left[0] < 0:
                raise Killed
            rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(os, "replace", dying)
            run()
    assert run() == expected()

    signals[1] = example_reads[1].signal[500:6000]
    (tmp_path / "in" / "a.pod5").unlink()
    write_pod5(tmp_path / "in" / "a.pod5", signals)
    for index in folder.glob("*_pass/*ai"):
        index.write_bytes(b"damaged")
    max(folder.glob(f"*_pass/*{FORMATS[name].suffix}")).unlink()
    assert run() == expected()

    first = min(folder.glob("*_pass/*"))
    shutil.copy(first, first.with_name(f"own{FORMATS[name].suffix}"))
    with pytest.raises(OutputError, match="not one of the run's files"):
        run()


def test_a_compressed_run_is_not_taken_for_a_plain_one(caller, long_signal, tmp_path):
    path, out = write_pod5(tmp_path / "a.pod5", [long_signal[:2000]]), tmp_path / "out"
    basecall_run(path, out, caller, Job(FORMATS["fastq.gz"]))
    assert gzip.decompress(next(out.glob("fastq_*/*.fastq.gz")).read_bytes()).count(b"\n") == 4
    with pytest.raises(OutputError, match=r"other settings \(compress\)"):
        basecall_run(path, out, caller, Job(RecordFormat("fastq")))


def test_a_cram_stream_that_is_stopped_does_not_pass_for_whole(tmp_path):
    header = in_blocks(bam_header("@HD\tVN:1.6\n", {}))
    with (tmp_path / "whole.cram").open("wb") as file, as_cram(file, 1) as bam:
        bam.write(header)
    pysam.quickcheck("-u", str(tmp_path / "whole.cram"))
    with (
        pytest.raises(Cancelled),
        (tmp_path / "cut.cram").open("wb") as file,
        as_cram(file, 1) as bam,
    ):
        bam.write(header)
        raise Cancelled("stopped")
    with pytest.raises(pysam.SamtoolsError):
        pysam.quickcheck("-u", str(tmp_path / "cut.cram"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no device that is always full")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("records", [0, 30_000])
def test_cram_on_a_full_disk_fails_with_one_error(records, capfd):
    record = Record("r", "ACGT" * 20, bytes(80), []).bam({})
    with (
        Path("/dev/full").open("wb", 0) as file,
        pytest.raises(OSError, match="No space"),
        as_cram(file, 1) as bam,
    ):
        bam.write(in_blocks(bam_header("@HD\tVN:1.6\n", {}) + record * records, False))
    assert not capfd.readouterr().err


def test_a_sequence_too_long_for_bai_gets_csi():
    assert [index_name("a.bam", {"chr": n}) for n in (10**8, 10**9)] == ["a.bam.bai", "a.bam.csi"]
