"""Input and output that change under a run, one case at a time."""

import gzip
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from threading import Event, Semaphore
from unittest.mock import Mock

import h5py
import pytest
from catcaller.engine import (
    Cancelled,
    Job,
    OutputError,
    RecordFormat,
    Settings,
    Skipped,
    UsageError,
    basecall_run,
)
from catcaller.engine.readers import find_parts
from catcaller.engine.runs import watch
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from helpers import folder_records, read_id, summary_rows, write_pod5

FASTA = Job(RecordFormat("fasta"))


@pytest.fixture
def write(long_signal, tmp_path):
    def write_reads(name, first, count, **run_fields):
        signals = [long_signal[3000 + 900 * n :][:800] for n in range(first, first + count)]
        (tmp_path / name).unlink(missing_ok=True)
        return write_pod5(tmp_path / name, signals, first, **run_fields)

    return write_reads


@pytest.fixture
def run(caller, tmp_path):
    def attempt(inputs="in", job=FASTA, **options):
        return basecall_run(tmp_path / inputs, tmp_path / "out", caller, job, **options)

    return attempt


def called(tmp_path):
    return [record.split()[0][1:] for record in folder_records(tmp_path / "out", "fasta")]


def ids(count):
    return list(map(read_id, range(count)))


def calling_done(manifest):
    return sum(attempt.reads for attempt in manifest.attempts)


@pytest.mark.parametrize("unreadable_for", [1, 2])
def test_a_file_that_one_shard_cannot_read_is_called_by_the_last(
    write, run, tmp_path, unreadable_for
):
    whole = (path := write("in/a.pod5", 0, 12)).read_bytes()
    for number in (1, 2, 3):
        path.write_bytes(bytes(len(whole)) if number == unreadable_for else whole)
        manifest = run(shard=(number, 3))
    assert (manifest.status, manifest.counts.input_reads) == ("complete", 12)
    assert called(tmp_path) == ids(12)


def test_a_file_that_goes_between_shards_is_named(write, run):
    write("in/a.pod5", 0, 6)
    gone = write("in/b.pod5", 6, 2)
    run(shard=(1, 2))
    gone.unlink()
    assert [str(item) for item in run(shard=(2, 2)).skipped] == [
        f"{gone}: was removed before all its reads were called"
    ]


def test_a_read_that_failed_is_tried_again_and_does_not_hide_its_copy(
    write, run, caller, monkeypatch
):
    path = write("in/a.pod5", 0, 3)
    outcomes = caller.outcomes

    def losing_one(batch):
        if batch.reads.path == path and read_id(1) in batch.reads.ids:
            batch.reads = batch.reads.without([batch.reads.ids.index(read_id(1))])
            batch.skipped.append(Skipped(path, "no space", None, 1, 1))
        return batch

    def failing(batches, *rest):
        return outcomes(map(losing_one, batches), *rest)

    with monkeypatch.context() as patch:
        patch.setattr(caller, "outcomes", failing)
        write("in/b.pod5", 1, 1)
        counts = run().counts
        assert (counts.called_reads, counts.skipped_reads, counts.input_reads) == (3, 1, 4)
    manifest = run()
    assert (manifest.status, manifest.counts.input_reads, calling_done(manifest)) == (
        "complete",
        4,
        3,
    )


def test_renamed_input_is_not_called_twice_and_other_input_is_refused(write, run, tmp_path):
    write("in/a.pod5", 0, 3)
    first = run()
    assert run() == first
    (tmp_path / "in").rename(tmp_path / "raw")
    (tmp_path / "raw/a.pod5").rename(tmp_path / "raw/b.pod5")
    write("other/a.pod5", 5, 4)
    with pytest.raises(OutputError, match=f"it has the reads of {tmp_path / 'in'}"):
        run("other")
    second = run("raw")
    assert (second.status, second.counts, calling_done(second)) == ("complete", first.counts, 3)


def test_corrected_metadata_reach_the_output(write, run, tmp_path):
    for sample in ("wrong", "right"):
        write("in/a.pod5", 0, 2, sample_id=sample)
        assert run().status == "complete"
        assert [row["sample_id"] for row in summary_rows(tmp_path / "out")] == [sample] * 2


@pytest.mark.parametrize("limit", [0, 3])
def test_calls_whose_reads_left_the_input_are_kept_and_named(write, run, tmp_path, limit):
    job = Job(FASTA.records, max_reads=limit)
    write("in/b.pod5", 0, 3)
    run(job=job)
    write("in/a.pod5", 3, 2)
    (tmp_path / "in/b.pod5").rename(tmp_path / "in/c.pod5")
    assert run(job=job).status == "complete"
    (tmp_path / "in/c.pod5").unlink()
    (note,) = run(job=job).skipped
    assert "was removed: the output keeps 3 of its reads" in note.reason
    assert called(tmp_path) == ids(limit or 5)


def test_a_users_work_on_the_output_is_neither_overwritten_nor_doubled(write, run, tmp_path):
    write("in/a.pod5", 0, 3)
    run()
    (path,) = (tmp_path / "out/fasta_pass").iterdir()
    text = path.read_bytes()
    path.write_bytes(text.replace(b"A", b"N"))
    with pytest.raises(OutputError, match=f"{path} has changed"):
        run()
    assert not (tmp_path / "out/manifest.json").exists()
    path.unlink()
    for name, data in ((f"{path.name}.gz", gzip.compress(text)), ("copy.fasta", text)):
        path.with_name(name).write_bytes(data)
        with pytest.raises(OutputError, match=f"{name} is not one of the run's files"):
            run()
        path.with_name(name).unlink()
    assert (run().status, called(tmp_path)) == ("complete", ids(3))
    summary = tmp_path / "out/sequencing_summary.txt"
    rows = summary.read_text()
    summary.write_text(rows[:500])
    run()
    assert summary.read_text() == rows


def test_ids_that_are_cleaned_alike_stay_apart(long_signal, run, tmp_path, caplog):
    with h5py.File(tmp_path / "a.fast5", "w") as file:
        for n, name in enumerate(["样本1", "对照1", "read 2", "read_2", "read_2"]):
            group = file.create_group(f"read_{n}")
            group["Raw/Signal"] = long_signal[3000 + 900 * n :][:800]
            group["Raw"].attrs["read_id"] = name
            group.create_group("channel_id").attrs["sampling_rate"] = 4000.0
            group.create_group("tracking_id").attrs["flow_cell_product_code"] = "FLO-MIN106"
    assert run("a.fast5").counts.duplicate_reads == 1
    assert len(set(called(tmp_path))) == 4
    assert "read read_2 has an earlier read's id but other signal" in caplog.text


def test_listed_reads_that_are_not_in_the_input_are_pointed_out(write, run, caplog):
    write("in/a.pod5", 0, 3)
    assert run(job=Job(read_ids=[read_id(1), read_id(9)], max_reads=5)).counts.called_reads == 1
    assert "1 of the 2 listed reads were not called" in caplog.text


def test_a_file_that_grows_under_a_stream_is_named(write, caller):
    parts = find_parts(write("a.pod5", 0, 1))
    write("a.pod5", 0, 2)
    _, (skipped,) = call_to_stream(caller, parts, BytesIO(), FASTA, Hooks(), False)
    assert "changed during the run" in skipped.reason


def test_what_counts_as_input(tmp_path, caplog):
    for name in ("a", ".snapshot/b", "x/.Trash-1000/c", "$RECYCLE.BIN/d", "#snapshot/e"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.pod5").touch()
    (tmp_path / "unmounted").symlink_to("nowhere")
    assert [part.path.name for part in find_parts(tmp_path)] == ["a.pod5", "unmounted"]
    named = find_parts([tmp_path / ".snapshot", tmp_path / "x"])
    assert [part.path.name for part in named] == ["b.pod5"]
    assert f"files in {tmp_path / 'x'}" in caplog.text


def test_the_automatic_consensus_stays_what_the_first_device_made_it(write, tmp_path):
    write("in/a.pod5", 0, 10)
    stop, hac = Event(), Settings("hac", "cpu", threads=1)
    stop.set()
    with pytest.raises(Cancelled):
        basecall_run(tmp_path / "in", tmp_path / "out", hac, cancel=stop)
    stored = json.loads((path := tmp_path / "out/.catcaller/run.json").read_text())
    assert stored["consensus"][0] > 0
    path.write_text(json.dumps(stored | {"consensus": [0] * len(stored["consensus"])}))  # A GPU's.
    for name, settings in {"out": hac, "on": hac, "off": replace(hac, consensus=0)}.items():
        basecall_run(tmp_path / "in", tmp_path / name, settings)
    out, on, off = (folder_records(tmp_path / name) for name in ("out", "on", "off"))
    assert out == off != on


@pytest.mark.parametrize("error", [ConnectionError("LIMS is down"), sqlite3.Error("locked")])
def test_a_callbacks_error_is_passed_on_as_it_is(write, run, error):
    write("in/a.pod5", 0, 1)
    with pytest.raises(type(error)) as raised:
        run(on_progress=Mock(side_effect=error))
    assert raised.value is error


@pytest.mark.parametrize(
    "mistake",
    [
        lambda run: Job("fastq"),
        lambda run: Job(min_qscore="8"),
        lambda run: Job(max_reads=1.5),
        lambda run: Job(read_ids=[1]),
        lambda run: run(job="fastq"),
        lambda run: run(shard="1/2"),
        lambda run: run(shard=()),
        lambda run: run(scheduler=""),
        lambda run: run(idle_seconds=5),
        lambda run: run(watch=True, idle_seconds=-1),
        lambda run: run(on_progress=True),
        lambda run: run(cancel=True),
        lambda run: basecall_run("", "out"),
        lambda run: basecall_run(None, "out"),
        lambda run: basecall_run("in", ""),
        lambda run: basecall_run("in", "out", "hac"),
    ],
)
def test_wrong_arguments_are_usage_errors(run, mistake):
    with pytest.raises(UsageError):
        mistake(run)


@pytest.fixture
def watching(monkeypatch):
    """Gives a function that says whether the watch has ended, after it has had some more looks."""
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.001)

    @contextmanager
    def start(*inputs):
        cancel, looks = Event(), Semaphore(0)
        wait = cancel.wait
        cancel.wait = lambda seconds: looks.release() or wait(seconds)
        with ThreadPoolExecutor(1) as pool:
            rounds = pool.submit(list, watch.Watcher(list(inputs), 0, cancel).rounds())

            def has_ended():
                while looks.acquire(blocking=False):
                    pass
                for _ in range(4):
                    while not (looks.acquire(timeout=0.01) or rounds.done()):
                        pass
                return rounds.done() and rounds.result() is not None

            try:
                yield has_ended
            finally:
                cancel.set()

    return start


def summarise(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "final_summary_x.txt").write_text(
        f"fast5_files_in_final_dest=0\npod5_files_in_final_dest={files}\n"
    )


@pytest.mark.parametrize("watched", ["", "run", "run/pod5_pass"])
def test_watching_waits_for_the_files_that_the_summary_counts(write, watching, tmp_path, watched):
    whole = write("run/pod5_pass/a.pod5", 0, 1).read_bytes()
    summarise(tmp_path / "run", 3)
    with watching(tmp_path / watched) as has_ended:
        assert not has_ended()
        (tmp_path / "run/pod5_pass/b.pod5").write_bytes(whole[:100])
        write("run/pod5_fail/c.pod5", 2, 1)
        assert not has_ended()
        (tmp_path / "run/pod5_pass/b.pod5").write_bytes(whole)
        assert has_ended()


@pytest.mark.parametrize(
    ("inputs", "late"),
    [(["one", "two"], "two"), ([""], "two/pod5"), ([""], "20240131_1200_X1_FAB1_0123abcd")],
)
def test_watching_waits_for_every_run(write, watching, tmp_path, inputs, late):
    write("one/pod5/a.pod5", 0, 1)
    summarise(tmp_path / "one", 1)
    (tmp_path / late).mkdir(parents=True)
    second = late.removesuffix("/pod5")
    with watching(*(tmp_path / name for name in inputs)) as has_ended:
        assert not has_ended()
        write(f"{second}/pod5/b.pod5", 1, 1)
        assert not has_ended()
        summarise(tmp_path / second, 1)
        assert has_ended()


def test_a_watch_that_gives_up_names_the_files_that_never_came(write, run, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.01)
    write("in/pod5/a.pod5", 0, 1)
    summarise(tmp_path / "in", 50)
    manifest = run(watch=True, idle_seconds=0.05)
    assert (manifest.status, [item.reason for item in manifest.skipped]) == (
        "skipped_input",
        ["counts 50 POD5 files, of which 1 have arrived"],
    )
