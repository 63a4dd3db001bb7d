"""Each documented way of running, through the installed command in a fresh process."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pysam
import pytest
from catcaller.engine import Manifest
from helpers import EXAMPLE, folder_records, write_pod5

BASECALL = [Path(sys.executable).with_name("catcaller"), "basecall", "-t", "1"]


def basecall(*arguments, status=0, cwd=None):
    result = subprocess.run(
        [*BASECALL, *map(str, arguments)], capture_output=True, timeout=200, cwd=cwd
    )
    assert result.returncode == status, result.stderr.decode()
    return result.stderr.decode()


def assert_complete(folder, names):
    assert [record.split()[0] for record in folder_records(folder)] == sorted(names)
    manifest = Manifest.load(folder / "manifest.json")
    assert (manifest.status, manifest.counts.input_reads) == ("complete", len(names))
    return manifest


def test_shards_at_once(tmp_path, truths, caller):
    shards = [
        subprocess.Popen([*BASECALL, EXAMPLE, "-o", tmp_path, "--shard", f"{n}/2"]) for n in (1, 2)
    ]
    assert [process.wait(200) for process in shards] == [0, 0]
    attempts = assert_complete(tmp_path, truths).attempts
    assert [(each.shard, each.reads) for each in attempts] == [(1, 6), (2, 6)]
    assert caller.hardware.gpus or {each.device for each in attempts} == {str(caller.hardware)}


def test_a_shard_then_a_move_then_the_rest_without_shards(tmp_path, truths):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/reads").symlink_to(EXAMPLE)
    basecall("reads", "-o", "calls", "--shard", "2/3", cwd=tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    basecall("reads", "-o", "calls", cwd=tmp_path / "new")
    assert_complete(tmp_path / "new/calls", truths)


def test_a_scheduler(tmp_path, truths):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        1,
        1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        basecall(EXAMPLE, "-o", tmp_path, "--scheduler", cluster.scheduler_address)
    assert len(assert_complete(tmp_path, truths).attempts) == 2


def test_watching(tmp_path, truths):
    (live := tmp_path / "run/pod5").mkdir(parents=True)
    (live.parent / "final_summary_x.txt").write_text("pod5_files_in_final_dest=1\n")
    command = [*BASECALL, live.parent, "-o", tmp_path / "calls", "--watch", "--progress-json"]
    with subprocess.Popen([*command, "--idle-timeout", "100"], stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"of which 0 have arrived" in line)
        (live / "a.pod5").write_bytes((EXAMPLE / "reads.pod5").read_bytes())
        *_, last = map(json.loads, process.stderr)
    assert (process.returncode, last["event"], last["called_reads"]) == (0, "finished", 12)
    assert_complete(tmp_path / "calls", truths)


def test_bam_that_was_stopped_does_not_look_whole(tmp_path, long_signal):
    write_pod5(tmp_path / "a.pod5", [long_signal] * 200)
    command = [*BASECALL, tmp_path / "a.pod5", "--progress-json"]
    with (
        (tmp_path / "calls.bam").open("wb") as bam,
        subprocess.Popen(command, stdout=bam, stderr=subprocess.PIPE) as process,
    ):
        next(line for line in process.stderr if json.loads(line).get("reads"))
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 1
    with pytest.raises(pysam.SamtoolsError):
        pysam.quickcheck("-u", str(tmp_path / "calls.bam"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model", EXAMPLE], "model is a model, not reads"),
        (["hac", EXAMPLE], "(-m hac)"),
        ([EXAMPLE, "--kit-name", "SQK-RBK004", "--kit-name", "EXP-NBD104"], "only once"),
        ([EXAMPLE, "-o", "calls", "--shard", ""], "a shard is I/N"),
        ([EXAMPLE, ""], "an input's name is empty"),
    ],
)
def test_no_argument_is_passed_over(tmp_path, model, arguments, message):
    (tmp_path / "model").symlink_to(model.path)
    assert message in basecall(*arguments, status=2, cwd=tmp_path)
