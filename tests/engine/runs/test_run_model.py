"""Random lives of a run folder, held against a model of what its input holds.

CATCALLER_SEQUENCES=500 runs that many, where CI runs a few.
"""

import os
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from threading import Event

import pod5
import pytest
from catcaller.engine import (
    Basecaller,
    Cancelled,
    InputError,
    Job,
    OutputError,
    RecordFormat,
    basecall_run,
    open_reads,
)
from catcaller.engine.readers import Readers
from catcaller.engine.runs import plan, shard, spools, watch
from helpers import folder_records, read_id, summary_rows, write_pod5
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

SEQUENCES = int(os.environ.get("CATCALLER_SEQUENCES", 12))
NAMES = st.sampled_from(["a.pod5", "b.pod5", "c.pod5", "deep/a.pod5", ".hidden/d.pod5"])
CONTENTS = st.sampled_from(
    ["first", "second", "overlap", "reordered", "grown", "other signal", "damaged", "cut"]
)
PICKS = st.integers(0, 11)
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Killed(BaseException):
    pass


class KeptReaders(Readers):
    """One real reader for all attempts, since starting it takes longer than all the rest."""

    def __exit__(self, *exception):
        pass


@dataclass
class Content:
    data: bytes
    calls: dict[str, str]
    """The sequence of each read that can be read."""
    faulty: bool


@pytest.fixture(scope="module")
def contents(tmp_path_factory, long_signal, caller):
    folder = tmp_path_factory.mktemp("contents")
    signals = [long_signal[3000 + 900 * n :][:800] for n in range(20)]
    files = {
        "first": write_pod5(folder / "1.pod5", signals[:4]),
        "second": write_pod5(folder / "2.pod5", signals[6:11], 6),
        "overlap": write_pod5(folder / "3.pod5", signals[2:8], 2),
        "reordered": folder / "4.pod5",
        "grown": write_pod5(folder / "5.pod5", signals[:6]),
        "other signal": write_pod5(folder / "6.pod5", signals[14:18]),
        "damaged": folder / "7.pod5",
        "cut": folder / "8.pod5",
    }
    with pod5.Reader(files["first"]) as reader, pod5.Writer(files["reordered"]) as writer:
        writer.add_reads([read.to_read() for read in reader.reads()][::-1])
    whole = files["first"].read_bytes()
    second_block = whole.index(ZSTD_MAGIC, whole.index(ZSTD_MAGIC) + 1)
    files["damaged"].write_bytes(whole[:second_block] + bytes(9) + whole[second_block + 9 :])
    files["cut"].write_bytes(whole[:2000])
    found = {}
    for name, path in files.items():
        skips = []
        calls = caller.call(list(open_reads(path, on_skip=skips.append)))
        found[name] = Content(path.read_bytes(), {c.read_id: c.sequence for c in calls}, any(skips))
    assert list(found["damaged"].calls) == [read_id(n) for n in (0, 2, 3)]
    return found


def test_a_run_holds_its_inputs_reads_or_names_what_it_lacks(
    contents, caller, tmp_path, monkeypatch, request
):
    readers = KeptReaders(batch_samples=1000)
    request.addfinalizer(partial(Readers.__exit__, readers))
    monkeypatch.setattr(plan, "Readers", lambda: readers)
    monkeypatch.setattr(Basecaller, "readers", lambda *_: readers)
    monkeypatch.setattr(shard, "COMMIT_SECONDS", 0.002)
    monkeypatch.setattr(spools, "RECORDS_A_FILE", 3)
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.001)
    monkeypatch.setattr("catcaller.engine.pipeline.tally.REPORT_SECONDS", 0)
    syncs_left, projects, seen = [-1], count(), Counter()

    def sync_or_die(descriptor):
        syncs_left[0] -= 1
        if syncs_left[0] == 0:
            raise Killed

    monkeypatch.setattr(os, "fsync", sync_or_die)

    class Project(RuleBasedStateMachine):
        @initialize(
            kind=st.sampled_from(["fastq", "bam"]),
            shards=st.integers(1, 3),
            files=st.dictionaries(NAMES, CONTENTS, min_size=1, max_size=3),
        )
        def begin(self, kind, shards, files):
            self.root, self.kind, self.shards = tmp_path / str(next(projects)), kind, shards
            self.job = Job(RecordFormat(kind), min_qscore=8)
            self.files, self.spoilt, self.ever = {}, set(), set()
            for name, content in ({"a.pod5": "first"} | files).items():
                self.write(name, content)

        def input(self):
            return {name: self.files[name] for name in self.files if name[0] != "."}

        def outputs(self):
            return sorted((self.root / "out").glob(f"{self.kind}_*/*"))

        @rule(name=NAMES, content=CONTENTS)
        def write(self, name, content):
            """As `cp -p` would: the size and time of writing may both stay as they were."""
            (path := self.root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            time.sleep(0.005)  # The system's clock for files ticks more slowly than this test.
            path.write_bytes(contents[content].data)
            os.utime(path, (1e9, 1e9))
            self.files[name] = contents[content]
            self.ever |= contents[content].calls.keys()

        @rule(pick=PICKS, name=st.none() | NAMES)
        def rename_or_remove(self, pick, name):
            old = sorted(self.files)[pick % len(self.files)]
            if name is None and len(self.files) > 1:
                (self.root / "in" / old).unlink()
                del self.files[old]
            elif name:
                (self.root / "in" / name).parent.mkdir(exist_ok=True)
                (self.root / "in" / old).rename(self.root / "in" / name)
                self.files[name] = self.files.pop(old)

        @rule(copy=st.booleans())
        def move_the_project(self, copy):
            old, self.root = self.root, tmp_path / str(next(projects))
            if copy:
                shutil.copytree(old, self.root)
                shutil.rmtree(old)
            else:
                old.rename(self.root)

        @rule(pick=PICKS, cut=st.booleans())
        def spoil_the_output(self, pick, cut):
            if paths := self.outputs():
                path = paths[pick % len(paths)]
                if cut:
                    path.write_bytes(path.read_bytes()[:-30])
                    self.spoilt.add(path.name)
                else:
                    path.unlink()

        @rule(pick=PICKS, syncs=st.integers(1, 25))
        def kill(self, pick, syncs):
            syncs_left[0] = syncs
            try:
                self.attempt(shard=(pick % self.shards + 1, self.shards))
            except Killed:
                seen["killed"] += 1
            syncs_left[0] = -1

        @rule(pick=PICKS, reads=st.integers(1, 6))
        def cancel(self, pick, reads):
            stop = Event()
            with suppress(Cancelled):
                self.attempt(
                    shard=(pick % self.shards + 1, self.shards),
                    cancel=stop,
                    on_progress=lambda progress: progress.reads >= reads and stop.set(),
                )

        @rule(pick=PICKS, change=st.none() | st.tuples(NAMES, CONTENTS))
        def call(self, pick, change):
            """The input may change while it runs."""
            changes = [change] if change else []
            self.attempt(
                shard=(pick % self.shards + 1, self.shards),
                on_progress=lambda _: changes and self.write(*changes.pop()),
            )

        @rule()
        def finish(self):
            for number in range(1, self.shards + 1):
                self.attempt(shard=(number, self.shards))

        @rule()
        def follow(self):
            if self.shards == 1:
                self.attempt(watch=True, idle_seconds=0.001)

        def attempt(self, **options):
            try:
                manifest = basecall_run(
                    self.root / "in", self.root / "out", caller, self.job, **options
                )
            except InputError:
                assert not self.input()
                return None
            except OutputError as error:
                (path,) = (path for path in self.outputs() if f"{path} has changed" in str(error))
                assert path.name in self.spoilt
                assert not (self.root / "out/manifest.json").exists()
                seen["refused"] += 1
                path.unlink()
                return self.attempt(**options)
            if manifest:
                self.check(manifest)
            return manifest

        def check(self, manifest):
            seen[manifest.status] += 1
            records = [text.split() for text in folder_records(self.root / "out", self.kind)]
            at = 9 if self.kind == "bam" else -3
            output = {words[0].lstrip("@"): words[at] for words in records}
            assert len(output) == len(records) == manifest.counts.called_reads
            assert sorted(row["read_id"] for row in summary_rows(self.root / "out")) == sorted(
                output
            )
            assert manifest.counts.bases == sum(map(len, output.values()))
            files = self.input()
            offered = [call for content in files.values() for call in content.calls.items()]
            ids = {name for name, _ in offered}
            assert ids <= output.keys() <= self.ever
            assert all((name, output[name]) in offered for name in ids)
            assert manifest.counts.duplicate_reads == len(offered) - len(ids)
            faulty = {self.root / "in" / name for name in files if files[name].faulty}
            notes = [item for item in manifest.skipped if "output keeps" in item.reason]
            named = {item.path for item in manifest.skipped if item not in notes}
            assert {path for path in named if path.exists()} == faulty
            assert sum(int(item.reason.split("keeps ")[1].split()[0]) for item in notes) == len(
                output.keys() - ids
            )
            if manifest.status == "complete":
                assert output.keys() == ids
                assert not faulty
            else:
                assert manifest.skipped or not output

        def teardown(self):
            if hasattr(self, "root") and not isinstance(sys.exception(), Exception):
                self.finish()
                assert (self.root / "out/manifest.json").exists() or not self.input()
                shutil.rmtree(self.root)

    run_state_machine_as_test(
        seed(14)(Project),
        settings=settings(
            max_examples=SEQUENCES,
            stateful_step_count=12,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
    print(dict(seen))
    assert min(seen["complete"], seen["skipped_input"], seen["killed"]) > 0
