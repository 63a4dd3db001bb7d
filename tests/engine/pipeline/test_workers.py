"""The host path as it runs beside GPUs or many cores: several readers, and worker processes."""

import os
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from catcaller.engine import Basecaller, DeviceError, Job, RecordFormat, basecall_run
from catcaller.engine.pipeline.staffing import Staffing
from catcaller.engine.readers import find_parts
from catcaller.engine.runs.job import Hooks
from catcaller.engine.runs.stream import call_to_stream
from catcaller.engine.support import workers
from helpers import folder_records, summary_rows, write_pod5

JOB = Job(RecordFormat("sam", moves=True))


@pytest.fixture(scope="module")
def reads(tmp_path_factory, long_signal):
    """With an empty read, repeated ids, another chemistry, and a cut file."""
    folder, random = tmp_path_factory.mktemp("reads"), np.random.default_rng(0)
    signals = [long_signal[1000:][: size**2] for size in (0, 350, *random.integers(20, 120, 40))]
    write_pod5(folder / "a.pod5", signals[:30])
    write_pod5(folder / "b.pod5", signals[25:], 25)
    write_pod5(
        folder / "c.pod5", signals[2:5], 100, context_tags={}, flow_cell_product_code="FLO-MIN114"
    )
    (folder / "d.pod5").write_bytes((folder / "a.pod5").read_bytes()[:999])
    return folder


def test_processes_give_what_threads_do_and_leave_nothing_open(reads, tmp_path):
    results = []
    with Basecaller(device="cpu", threads=2, kit="SQK-RBK004") as caller:
        for number, staffing in enumerate([Staffing(1, 0, 10_000), Staffing(2, 2, 150_000)]):
            caller.staffing, stream = staffing, BytesIO()
            open_files = len(list(Path("/proc/self/fd").iterdir()))
            counts, skipped = call_to_stream(caller, find_parts(reads), stream, JOB, Hooks(), False)
            manifest = basecall_run(reads, run := tmp_path / str(number), caller)
            assert (manifest.counts, manifest.skipped) == (counts, skipped)
            results.append((stream.getvalue(), counts, folder_records(run), summary_rows(run)))
            assert len(list(Path("/proc/self/fd").iterdir())) <= open_files
    assert results[0] == results[1]
    assert (counts.called_reads, counts.duplicate_reads, counts.skipped_reads) == (42, 5, 3)


def test_a_worker_that_dies_fails_the_run_which_then_resumes(reads, tmp_path, monkeypatch):
    ask, finished = workers._Worker.ask, []

    def dying(worker, message, patience):
        if isinstance(message, tuple) and message[0].__name__ == "finish":
            finished.append(message)
            if len(finished) == 5:
                os.kill(worker.process.pid, 9)
        return ask(worker, message, patience)

    monkeypatch.setattr(workers._Worker, "ask", dying)
    with Basecaller(device="cpu", threads=2) as caller:
        caller.staffing = Staffing(1, 1, 20_000)
        with pytest.raises(DeviceError, match="worker process crashed"):
            basecall_run(reads / "a.pod5", tmp_path, caller)
        manifest = basecall_run(reads / "a.pod5", tmp_path, caller)
    assert (manifest.status, manifest.counts.called_reads) == ("complete", 30)
    assert len(manifest.attempts) == 2
