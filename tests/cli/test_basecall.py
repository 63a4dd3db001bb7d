import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pysam
import pytest
from catcaller.engine import __version__
from catcaller.engine.calls import mean_qscore
from helpers import COMMAND, DATA, EXAMPLE, catcaller, needs_data, read_id, sam_records, write_pod5


def test_bam_has_the_header_and_tags_that_tools_rely_on(tmp_path, example_reads, model):
    with (tmp_path / "calls.bam").open("wb") as file:
        log = subprocess.run(
            [*COMMAND, "basecall", EXAMPLE, "--emit-moves"],
            stdout=file,
            stderr=subprocess.PIPE,
            check=True,
        ).stderr
    pysam.quickcheck("-u", str(tmp_path / "calls.bam"))
    records = sam_records(tmp_path / "calls.bam")
    header = records[0].header.to_dict()
    (group,) = header["RG"]
    assert (header["HD"], header["PG"][0]["VN"]) == ({"VN": "1.6", "SO": "unknown"}, __version__)
    assert group["ID"] == f"simulated-1_{model.name}"
    assert group["DS"].startswith(f"runid=simulated-1 basecall_model={model.name} ")
    for record, read in zip(records, example_reads, strict=True):
        tags = dict(record.get_tags())
        assert (record.query_name, record.flag, tags["RG"], tags["fn"]) == (
            read.read_id,
            4,
            group["ID"],
            "reads.pod5",
        )
        assert (tags["ch"], tags["mx"], tags["rn"], tags["sv"]) == (
            read.channel,
            read.mux,
            read.read_number,
            "quantile",
        )
        assert tags["st"].startswith("1970-01-01T00:00:")
        assert tags["du"] == pytest.approx(tags["ns"] / 4000)
        assert tags["qs"] == pytest.approx(mean_qscore(bytes(record.query_qualities)))
        tails = (np.quantile(read.signal, [0.1, 0.9]) * read.calibration[1] - tags["sm"]) / tags[
            "sd"
        ]
        assert tails == pytest.approx([-1.24, 1.1], abs=0.1)
        assert sum(tags["mv"][1:]) == record.query_length
        assert len(tags["mv"]) - 1 == (tags["ns"] - tags["ts"]) // tags["mv"][0]
    assert (
        f"called 12 reads, {sum(r.query_length for r in records):,} bases".encode()
        in log.splitlines()[-1]
    )


def test_all_formats_hold_the_same_calls(tmp_path):
    (tmp_path / "calls.sam").write_bytes(
        catcaller("basecall", EXAMPLE, "-n", 3, "--emit-sam").stdout
    )
    expected = [
        (r.query_name, r.query_sequence, r.qual) for r in sam_records(tmp_path / "calls.sam")
    ]
    assert len(expected) == 3
    lines = (
        catcaller("basecall", EXAMPLE, "-n", 3, "--emit-fastq", "--fastq-header", "minknow")
        .stdout.decode()
        .splitlines()
    )
    assert [(lines[n].split()[0][1:], lines[n + 1], lines[n + 3]) for n in (0, 4, 8)] == expected
    assert dict(word.split("=") for word in lines[0].split()[1:]).keys() >= {
        "runid",
        "ch",
        "start_time",
        "parent_read_id",
    }
    assert catcaller("basecall", EXAMPLE, "-n", 3, "--emit-fasta").stdout.decode().splitlines()[
        1::2
    ] == [e[1] for e in expected]


def test_a_terminal_gets_sam_and_a_progress_bar():
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, "basecall", EXAMPLE],
        stdout=theirs,
        stderr=theirs,
        env={"TERM": "xterm", "LANG": "C.UTF-8"},
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # How a terminal says that it has closed.
        while True:
            shown += os.read(ours, 65536)
    assert process.wait() == 0
    assert b"@HD\tVN:1.6" in shown
    assert "━".encode() in shown


def test_bad_input_is_named_and_the_rest_is_called(tmp_path, long_signal):
    write_pod5(tmp_path / "a.pod5", [long_signal[:3000], [], [5] * 900])
    (tmp_path / "b.blow5").write_bytes(b"BLOW5\x01 and then nothing")
    write_pod5(tmp_path / "c.pod5", [long_signal[:3000]] * 2, 10, sample_rate=6024)
    result = catcaller("basecall", tmp_path, "--emit-fastq", status=3)
    assert [line.split()[0] for line in result.stdout.decode().splitlines()[::4]] == [
        f"@{read_id(n)}" for n in range(3)
    ]
    assert result.log.count("c.pod5: wrong sample rate") == result.log.count("b.blow5: ") == 1
    assert "nothing could be called" in catcaller("basecall", tmp_path / "c.pod5", status=1).log
    assert (
        catcaller("basecall", tmp_path / "c.pod5", "--force-model", "--emit-fasta").stdout.count(
            b">"
        )
        == 2
    )


def test_files_that_name_no_chemistry_are_called_and_that_is_said_once(tmp_path, long_signal):
    for number in range(2):
        write_pod5(tmp_path / f"{number}.pod5", [long_signal[:3000]], number, context_tags={})
    assert catcaller("basecall", tmp_path).log.count("does not name its flow cell") == 1


def test_read_ids_and_the_qscore_filter(tmp_path, example_reads):
    (tmp_path / "ids").write_text(
        f"{example_reads[5].read_id}\n{example_reads[2].read_id}\n{read_id(1)}\n"
    )
    result = catcaller("basecall", EXAMPLE, "-l", tmp_path / "ids", "--emit-fasta")
    assert [line.split()[0][1:] for line in result.stdout.decode().splitlines()[::2]] == [
        example_reads[n].read_id for n in (2, 5)
    ]
    assert "1 of the 3 listed reads" in result.log
    result = catcaller("basecall", EXAMPLE, "--min-qscore", 45, "--emit-fasta", "--progress-json")
    last = json.loads(result.log.splitlines()[-1])
    assert (result.stdout, last["event"], last["failed_records"]) == (b"", "finished", 12)


@pytest.mark.parametrize("emit", [[], ["--emit-fastq"]])
@pytest.mark.parametrize("cause", ["Broken pipe", "No space left on device"])
def test_output_that_cannot_be_written_is_one_line(emit, cause):
    unread, pipe = os.pipe()
    os.close(unread)
    target = pipe if cause == "Broken pipe" else os.open("/dev/full", os.O_WRONLY)
    result = subprocess.run(
        [*COMMAND, "basecall", EXAMPLE, *emit], stdout=target, stderr=subprocess.PIPE, text=True
    )
    assert result.returncode == 1
    assert [
        line for line in result.stderr.splitlines() if not line.startswith(("calling", "using"))
    ] == [f"error: cannot write to the output: {cause}"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--emit-sam --emit-fastq",
        "--watch",
        "-x gpu",
        "--beam 0",
        "--consensus -1",
        "--kit-name nope",
        "--shard 0/2 -o x",
        "--reference r --emit-fastq",
    ],
)
def test_wrong_usage_exits_with_2(arguments, tmp_path):
    assert catcaller(
        "basecall", EXAMPLE, *arguments.split(), status=2, cwd=tmp_path
    ).log.startswith("error: ")


def test_the_small_commands(model):
    assert catcaller("--version").stdout.decode() == f"catcaller {__version__}\n"
    assert model.name in catcaller("models").stdout.decode()
    assert "called a test signal on the CPU" in catcaller("doctor").stdout.decode()


@needs_data
def test_every_record_of_mixed_input_has_its_read_group(tmp_path):
    (tmp_path / "calls.bam").write_bytes(catcaller("basecall", DATA / "formats", status=3).stdout)
    records = sam_records(tmp_path / "calls.bam")
    assert len({record.query_name for record in records}) == len(records) > 15
    assert {record.get_tag("RG") for record in records} <= {
        group["ID"] for group in records[0].header["RG"]
    }


@pytest.mark.skipif(not shutil.which("samtools"), reason="samtools is not installed")
def test_samtools_reads_a_pipe():
    bam = catcaller("basecall", EXAMPLE).stdout
    assert (
        subprocess.run(["samtools", "view", "-c", "-"], input=bam, capture_output=True).stdout
        == b"12\n"
    )
