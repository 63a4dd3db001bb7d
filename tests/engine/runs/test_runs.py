import gzip
import hashlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import pytest
from catcaller.engine import (
    Cancelled,
    Job,
    Manifest,
    OutputError,
    RecordFormat,
    Settings,
    basecall_run,
)
from catcaller.engine.runs import shard, watch
from catcaller.engine.runs.folder import RunFolder
from helpers import (
    COMMAND,
    catcaller,
    folder_records,
    read_id,
    sam_records,
    summary_rows,
    write_pod5,
)

KINDS = ["bam", "sam", "fastq", "fasta"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, long_signal):
    """90 reads in three files, ten of them twice; then RNA, and a file that is no signal file."""
    folder = tmp_path_factory.mktemp("inputs")
    signals = [long_signal[1000 * n : 1000 * n + 3000 + 20 * n] for n in range(90)]
    write_pod5(folder / "a.pod5", signals[:40])
    write_pod5(folder / "b" / "b.pod5", signals[40:70], 40, protocol_run_id="second")
    (folder / "c.fast5").write_bytes(b"not HDF5")
    write_pod5(folder / "d.pod5", signals[60:], 60, protocol_run_id="second")
    write_pod5(folder / "e.pod5", signals[:3], 100, sequencing_kit="sqk-rna002")
    return folder


def job_for(kind):
    return Job(RecordFormat(kind, moves=True), min_qscore=7.5)


@pytest.fixture(scope="module")
def unbroken(inputs, caller, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    for kind, folder in folders.items():
        basecall_run(inputs, folder, caller, job_for(kind))
    return folders


def assert_same_run(folder, expected, kind="bam"):
    assert folder_records(folder, kind) == folder_records(expected, kind)
    rows, wanted = (
        [row | {"batch_id": ""} for row in summary_rows(each)] for each in (folder, expected)
    )
    assert rows == wanted
    manifest, other = (Manifest.load(each / "manifest.json") for each in (folder, expected))
    assert vars(manifest.counts) | {"samples": 0} == vars(other.counts) | {"samples": 0}
    assert manifest.skipped == other.skipped
    assert_whole(folder)


def assert_whole(folder):
    manifest = Manifest.load(folder / "manifest.json")
    on_disk = {
        str(path.relative_to(folder))
        for path in folder.rglob("*")
        if path.is_file() and ".catcaller" not in path.parts
    }
    assert on_disk == {*manifest.files, "manifest.json"}
    for name, facts in manifest.files.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == facts["sha256"]
    records = sum(facts.get("records", 0) for facts in manifest.files.values())
    assert (
        records
        == manifest.counts.passed_records + manifest.counts.failed_records
        == len(summary_rows(folder))
    )


def test_the_manifest_accounts_for_every_read(unbroken, inputs, model):
    manifest = Manifest.load(unbroken["bam"] / "manifest.json")
    counts = manifest.counts
    assert (
        counts.input_reads,
        counts.called_reads,
        counts.duplicate_reads,
        counts.skipped_reads,
    ) == (103, 90, 10, 3)
    assert min(counts.passed_records, counts.failed_records) > 0
    assert [(item.path, item.reads) for item in manifest.skipped] == [
        (inputs / "c.fast5", 0),
        (inputs / "e.pod5", 3),
    ]
    assert (manifest.status, manifest.settings["models"][model.name]) == (
        "skipped_input",
        model.sha256,
    )
    rows = summary_rows(unbroken["bam"])
    assert [row["read_id"] for row in rows] == [read_id(n) for n in range(90)]
    assert all(
        (float(row["mean_qscore_template"]) >= 7.5) == (row["passes_filtering"] == "TRUE")
        for row in rows
    )
    assert_whole(unbroken["bam"])


# Forks a fresh attempt from a warm process, so that the kills fall in the run and not in start-up.
KILLER = """
import os, random, signal, sys, time
from catcaller.engine import Job, RecordFormat, Settings, basecall_run
from catcaller.engine.backends.onnx_cpu import import_onnxruntime
from catcaller.engine.runs import shard, spools
import pysam
import_onnxruntime()
shard.COMMIT_SECONDS, spools.RECORDS_A_FILE = 0.01, 7
inputs, folder, kind = sys.argv[1:]
random.seed(kind)
sync, kills = os.fsync, 0
while not os.path.exists(folder + "/manifest.json"):
    left, before = [random.randint(1, 22)], random.random() < 0.5

    def fsync(descriptor):
        left[0] -= 1
        if not left[0]:
            time.sleep(0 if before else random.random() * 0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    if not os.fork():
        os.fsync = fsync
        settings = Settings(device="cpu", threads=1, batch_size=2)
        basecall_run(inputs, folder, settings, Job(RecordFormat(kind, True), 7.5))
        os._exit(0)
    status = os.wait()[1]
    assert status in (0, signal.SIGKILL)
    kills += bool(status)
print(kills)
"""


@pytest.mark.parametrize("kind", KINDS)
def test_kills_between_any_two_writes_lose_and_repeat_nothing(inputs, unbroken, tmp_path, kind):
    result = subprocess.run(
        [sys.executable, "-c", KILLER, inputs, tmp_path, kind],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    print(f"killed {int(result.stdout)} times")
    assert int(result.stdout) >= 5
    assert_same_run(tmp_path, unbroken[kind], kind)


def test_a_torn_journal_and_spool_are_rolled_back(inputs, unbroken, caller, tmp_path, monkeypatch):
    monkeypatch.setattr("catcaller.engine.pipeline.tally.REPORT_SECONDS", 0)
    cancel = Event()
    with pytest.raises(Cancelled):
        basecall_run(
            inputs,
            tmp_path,
            caller,
            job_for("bam"),
            cancel=cancel,
            on_progress=lambda p: p.reads > 20 and cancel.set(),
        )
    assert not (tmp_path / "manifest.json").exists()
    for path in (tmp_path / ".catcaller" / "shard-1").iterdir():
        path.write_bytes(path.read_bytes() + b'{"half a li')
    progress = []
    basecall_run(inputs, tmp_path, caller, job_for("bam"), on_progress=progress.append)
    assert progress[0].reads > 20
    assert progress[-1].fraction == pytest.approx(1)
    assert_same_run(tmp_path, unbroken["bam"])


ARGUMENTS = ("--emit-moves", "--min-qscore", 7.5)


def test_a_full_disk_is_one_line_and_the_run_resumes(inputs, unbroken, tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    failed = catcaller("basecall", inputs, "-o", tmp_path, *ARGUMENTS, status=1, preexec_fn=limit)
    assert failed.log.splitlines()[-1] == f"error: cannot write to {tmp_path}: File too large"
    for _ in range(2):
        assert "called 90 reads" in (
            log := catcaller("basecall", inputs, "-o", tmp_path, *ARGUMENTS, status=3).log
        )
        assert "e.pod5" in log
    assert_same_run(tmp_path, unbroken["bam"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_stop_a_run_cleanly(inputs, tmp_path, number):
    command = [*COMMAND, "basecall", inputs, "-o", tmp_path, "--watch", "--progress-json"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if json.loads(line).get("reads") == 90)
        os.killpg(process.pid, number)
        events = [json.loads(line) for line in process.stderr]
    assert (process.returncode, events[-1]["message"]) == (1, "stopped on request")
    assert len(folder_records(tmp_path)) == 90


def test_a_folder_that_is_not_this_runs_is_refused(inputs, unbroken, caller, tmp_path):
    with pytest.raises(OutputError, match=r"other settings \(min_qscore\)"):
        basecall_run(inputs, unbroken["bam"], caller, Job(RecordFormat(moves=True)))
    with pytest.raises(OutputError, match=r"other settings \(inputs\)"):
        basecall_run(inputs / "b", unbroken["bam"], caller, job_for("bam"))
    other_model = shutil.copytree(caller.models[0].path, tmp_path / "model")
    (other_model / "model.toml").write_text(
        (other_model / "model.toml").read_text().replace("overlap = 240", "overlap = 320")
    )
    with pytest.raises(OutputError, match=r"other settings \(models\)"):
        basecall_run(inputs, unbroken["bam"], Settings(other_model), job_for("bam"))
    with RunFolder(unbroken["bam"]).locked("run"), pytest.raises(OutputError, match="in use"):
        basecall_run(inputs, unbroken["bam"], caller, job_for("bam"))
    with pytest.raises(OutputError, match="something other"):
        basecall_run(inputs, tmp_path, caller)


def test_a_file_that_was_incomplete_is_called_once_it_is_whole(long_signal, caller, tmp_path):
    write_pod5(tmp_path / "in" / "a.pod5", [long_signal[:3000]])
    late = write_pod5(tmp_path / "in" / "b.pod5", [long_signal[:4000]], 1)
    whole = late.read_bytes()
    late.write_bytes(whole[:3000])
    assert basecall_run(tmp_path / "in", tmp_path / "out", caller).status == "skipped_input"
    late.write_bytes(whole)
    manifest = basecall_run(tmp_path / "in", tmp_path / "out", caller)
    assert (manifest.status, manifest.counts.input_reads, manifest.counts.called_reads) == (
        "complete",
        2,
        2,
    )
    assert_whole(tmp_path / "out")


def test_a_file_removed_between_attempts_is_reported_and_then_finished(
    inputs, caller, tmp_path, monkeypatch
):
    monkeypatch.setattr("catcaller.engine.pipeline.tally.REPORT_SECONDS", 0)
    folder, out = shutil.copytree(inputs / "b", tmp_path / "in"), tmp_path / "out"
    shutil.copy(inputs / "a.pod5", folder)

    def attempt(stop_at):
        cancel = Event()
        with pytest.raises(Cancelled):
            basecall_run(
                folder,
                out,
                caller,
                cancel=cancel,
                on_progress=lambda p: p.reads >= stop_at and cancel.set(),
            )

    attempt(stop_at=50)
    (folder / "b.pod5").rename(tmp_path / "away")
    assert "was removed" in basecall_run(folder, out, caller).skipped[0].reason
    (tmp_path / "away").rename(folder / "b.pod5")
    # Stopped once its fault is forgotten, but before it is read again.
    monkeypatch.setattr(shard.ShardWriter, "_consume", Mock(side_effect=Cancelled))
    attempt(stop_at=0)
    monkeypatch.undo()
    manifest = basecall_run(folder, out, caller)
    assert (manifest.status, manifest.counts.called_reads) == ("complete", 70)


def test_a_read_limit_holds_across_attempts(inputs, caller, tmp_path):
    for _ in range(2):
        assert basecall_run(inputs, tmp_path, caller, Job(max_reads=45)).counts.called_reads == 45


@pytest.mark.parametrize(("kind", "shards"), [("bam", 7), ("fastq", 3), ("sam", 2), ("fasta", 2)])
def test_shards_in_any_order_make_the_same_folder(inputs, unbroken, caller, tmp_path, kind, shards):
    def run(number):
        return basecall_run(inputs, tmp_path, caller, job_for(kind), shard=(number, shards))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(shards, 1, -1))) == [None] * (shards - 1)
    with pytest.raises(OutputError, match=f"{shards} shards, not 9"):
        basecall_run(inputs, tmp_path, caller, job_for(kind), shard=(1, 9))
    assert run(1).counts.duplicate_reads == 10
    assert_same_run(tmp_path, unbroken[kind], kind)


def test_a_cluster_that_loses_a_worker_makes_the_same_folder(
    inputs, unbroken, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("catcaller.engine.runs.plan.MIN_SHARD_BYTES", 1000)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(2, 1, processes=True, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victims = list(client.run(os.getpid).values())

        def kill_one(progress):
            if progress.reads and len(victims) == 2:
                os.kill(victims.pop(), signal.SIGKILL)

        basecall_run(
            inputs,
            tmp_path,
            Settings(),
            job_for("bam"),
            scheduler=cluster.scheduler_address,
            on_progress=kill_one,
        )
        loaded = client.run(
            lambda: len(getattr(sys.modules.get("catcaller.engine.runs.cluster"), "_callers", ()))
        )
    assert len(victims) == 1
    assert max(loaded.values()) == 1
    assert_same_run(tmp_path, unbroken["bam"])


def test_watching_calls_files_as_they_complete_until_the_final_summary(
    long_signal, caller, tmp_path, monkeypatch
):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.02)
    live, out = tmp_path / "run" / "pod5", tmp_path / "out"
    whole = write_pod5(tmp_path / "b.pod5", [long_signal[:4000]], 1).read_bytes()
    write_pod5(live / "a.pod5", [long_signal[:3000]])
    (live / "b.pod5").write_bytes(whole[:3000])
    cancel = Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(basecall_run, live, out, caller, watch=True, cancel=cancel)
        try:
            deadline = time.monotonic() + 60
            while not folder_records(out) and time.monotonic() < deadline:
                time.sleep(0.05)
            assert (len(folder_records(out)), running.done()) == (1, False)
            (live / "b.pod5").write_bytes(whole)
            (live.parent / "final_summary_FAB1_x.txt").write_text("pod5_files_in_final_dest=2\n")
            manifest = running.result(60)
        finally:
            cancel.set()
    assert (manifest.status, manifest.counts.called_reads) == ("complete", 2)


def test_watching_ends_when_idle_and_names_what_never_completed(long_signal, caller, tmp_path):
    write_pod5(tmp_path / "in" / "a.pod5", [long_signal[:3000]])
    (tmp_path / "in" / "b.pod5").write_bytes(b"\x8bPOD\r\n\x1a\n begun")
    manifest = basecall_run(tmp_path / "in", tmp_path / "out", caller, watch=True, idle_seconds=0.1)
    assert (manifest.counts.called_reads, [item.path.name for item in manifest.skipped]) == (
        1,
        ["b.pod5"],
    )


def test_metadata_cannot_break_a_header_a_row_a_path_or_the_report(long_signal, caller, tmp_path):
    nasty = '../\t"x\n@RG\tID:</script><b>é'
    fields = dict.fromkeys(
        ("flow_cell_id", "sample_id", "protocol_run_id", "experiment_name"), nasty
    )
    write_pod5(tmp_path / "in" / "a\tb é.pod5", [long_signal[:3000], []], **fields)
    (tmp_path / "in" / "<img src=x>\n.pod5").write_bytes(b"x")
    basecall_run(tmp_path / "in", tmp_path / "out", caller)
    assert_whole(tmp_path / "out")
    assert [len(record.split("\t")) for record in folder_records(tmp_path / "out")] == [28, 28]
    (path,) = (tmp_path / "out" / "bam_pass").iterdir()
    (record,) = sam_records(path)
    (group,) = record.header["RG"]
    assert (group["LB"], group["ID"]) == (
        nasty.replace("\t", "_").replace("\n", "_"),
        record.get_tag("RG"),
    )
    assert summary_rows(tmp_path / "out")[0]["filename"] == "a_b é.pod5"
    page = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


def test_the_report_gives_a_summarys_figures(tmp_path):
    rows = [
        f"{length}\t{q}\t{7 * n}\t{n + 1}\r\n"
        for n, (length, q) in enumerate([(100, 8), (2000, 9), (3000, 12), (4000, 13), (500, 10)])
    ]
    with gzip.open(tmp_path / "summary.txt.gz", "wt") as file:
        file.write(
            "sequence_length_template\tmean_qscore_template\tstart_time\tchannel\r\n"
            + "".join(rows)
        )
    catcaller("report", tmp_path / "summary.txt.gz", "-o", tmp_path / "r.html")
    figures = re.findall("<dd>([^<]*)</dd>", (tmp_path / "r.html").read_text())
    assert figures == ["5", "5", "0", "9,600", "3,000", "2,000", "4,000", "10.0"]
