"""Writes one shard of a run folder, so that a kill at any moment loses only the last seconds.

Records and summary rows are appended to spool files, and then the journal notes their new
lengths along with how far the input has been read. To resume is to cut the spools back to
those lengths and read on from there. A full spool is sealed, and then published.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..basecaller import Basecaller
from ..calls import Call
from ..errors import CatcallerError, OutputError
from ..files import sync
from ..pipeline import Called
from ..readers import Finished, Opened, Part, ReaderProcess
from ..reads import UNKNOWN_RUN, Skipped
from ..tally import Tally, total_size
from ..writers.header import read_group, read_group_id
from ..writers.sinks import record_sink
from ..writers.summary import COLUMNS, UNCLASSIFIED, summary_row
from ..writers.text import file_name
from .folder import RunFolder
from .job import Duplicate, Hooks, Job, SeenIds, job_outcomes, output_errors
from .journal import DONE, Commit, Spool, append, replay, roll_back
from .plan import shard_parts

RECORDS_A_FILE = 4000
COMMIT_SECONDS = 3.0
COMMIT_BYTES = 8 << 20
PARENT_COLUMN = COLUMNS.index("parent_read_id")


class ShardWriter:
    def __init__(self, folder: RunFolder, shard: int, caller: Basecaller, job: Job) -> None:
        self._folder, self._shard, self._caller, self._job = folder, shard, caller, job
        self._header = job.header(caller)
        self._work = folder.shard_folder(shard)
        self._work.mkdir(exist_ok=True)
        self._journal, self._summary = folder.journal(shard), folder.shard_summary(shard)
        self._state, journal_size = replay(self._journal)
        roll_back(self._journal, journal_size)
        roll_back(self._summary, self._state.summary_size)
        self._open = {spool.key: n for n, spool in self._state.spools.items() if not spool.sealed}
        self._recover_spools()
        self._commit = Commit()
        self._pending: dict[Path, list[bytes]] = defaultdict(list)
        self._pending_bytes = 0
        self._committed_at = time.monotonic()
        # Disk work runs beside the calling, one commit at a time.
        self._disk = ThreadPoolExecutor(1, "catcaller-disk")
        self._writing: Future[None] | None = None

    def _spool_file(self, number: int) -> Path:
        return self._work / f"{number}.spool"

    def _recover_spools(self) -> None:
        spools = self._state.spools
        for path in self._work.glob("*.spool"):
            if int(path.stem) not in spools:
                path.unlink()
        for number, spool in spools.items():
            if not spool.sealed:
                roll_back(self._spool_file(number), spool.size)
            elif self._spool_file(number).exists():
                self._publish(number, spool)

    def run(self, rounds: Iterable[list[Part | Skipped]], hooks: Hooks) -> None:
        """Each round's reads are all published before the next round is asked for."""
        done = self._state.counts
        tally = Tally(hooks.on_progress)
        tally.reads, tally.bases, tally.samples = done.called_reads, done.bases, done.samples
        with self._disk, closing(SeenIds()) as seen, ReaderProcess(self._job.read_ids) as reader:
            with self._summary.open("rb") as rows:
                for row in rows:
                    seen.add(row.split(b"\t")[PARENT_COLUMN].decode())
            try:
                for parts in rounds:
                    self._committed_at = time.monotonic()
                    left = list(self._remaining(parts))
                    tally.expect(total_size(parts), total_size(left))
                    with job_outcomes(
                        self._caller, reader, left, self._job, seen, hooks.cancel
                    ) as outcomes:
                        self._consume(outcomes, tally)
                    for number in list(self._open.values()):
                        self._seal(number)
                    self._save(wait=True)
                    tally.report()
                    if 0 < self._job.max_reads <= seen.count:
                        break
            except CatcallerError as error:
                if not isinstance(error, OutputError):
                    self._save(wait=True)
                raise
            if not 0 < self._job.max_reads <= seen.count:
                self._report_vanished(tally)
            self._commit.finished = True
            self._save(wait=True)

    def _report_vanished(self, tally: Tally) -> None:
        for path, (index, size) in self._state.positions.items():
            if index != DONE:
                skipped = Skipped(Path(path), "was removed before all its reads were called")
                tally.add(skipped)
                self._commit.skips.add(skipped)
                self._commit.positions[path] = DONE, size

    def _remaining(self, parts: list[Part | Skipped]) -> Iterator[Part | Skipped]:
        unopened = {
            skipped.path
            for skipped in self._state.skips
            if skipped.index is None and not skipped.reads
        }
        for part in parts:
            index, size = self._state.positions.get(str(part.path), (None, None))
            if isinstance(part, Skipped) or part.path in unopened or size not in (None, part.size):
                # It may have been mended, or finished. Reads already called count as duplicates.
                self._commit.restarted.append(str(part.path))
                if isinstance(part, Part):
                    self._commit.positions[str(part.path)] = part.start, part.size
                yield part
            elif index is None:
                yield part
            elif index != DONE:
                yield replace(part, start=index)

    def _consume(self, outcomes: Iterable[object], tally: Tally) -> None:
        part = None
        for outcome in outcomes:
            tally.add(outcome)
            position = None
            match outcome:
                case Opened():
                    part = outcome.part
                    position = part.start
                case Called():
                    self._commit.counts.add_called(outcome.calls, outcome.samples, self._job)
                    for call in outcome.calls:
                        self._add(call)
                    position = outcome.source.index + 1
                case Duplicate():
                    self._commit.counts.add_duplicate()
                    position = outcome.index + 1
                case Skipped():
                    self._commit.skips.add(outcome)
                    position = None if outcome.index is None else outcome.index + outcome.reads
                case Finished():
                    part, position = outcome.part, DONE
            if part and position is not None:
                self._commit.positions[str(part.path)] = position, part.size
            if (
                self._pending_bytes > COMMIT_BYTES
                or time.monotonic() - self._committed_at > COMMIT_SECONDS
            ):
                self._save()

    def _add(self, call: Call) -> None:
        passed, finisher = self._job.passes(call), self._caller.finisher
        key = f"{passed} {read_group_id(call.source.run or UNKNOWN_RUN, call.model, call.barcode)}"
        text = self._job.records.text(call)
        if key not in self._open:
            number = self._open[key] = len(self._state.spools)
            self._state.spools[number] = Spool(self._final_path(call, passed, number), key)
            if self._job.records.is_sam:
                group = read_group(
                    call.source.run or UNKNOWN_RUN, call.model, call.stride, call.barcode
                )
                text = self._header.text([group]) + text
        number = self._open[key]
        spool = self._commit.spools[number] = self._state.spools[number]
        spool.size += self._buffer(self._spool_file(number), text)
        spool.records += 1
        row = summary_row(call, passed, number, bool(finisher.kit), bool(finisher.reference))
        self._state.summary_size += self._buffer(self._summary, row)
        if spool.records == RECORDS_A_FILE:
            self._seal(number)

    def _final_path(self, call: Call, passed: bool, number: int) -> str:
        run, kind = call.source.run or UNKNOWN_RUN, self._job.records.kind
        verdict = "pass" if passed else "fail"
        sample = [call.barcode.folder if call.barcode else UNCLASSIFIED]
        sample *= bool(self._caller.finisher.kit)
        name = [
            file_name(run.flow_cell_id),
            verdict,
            *sample,
            file_name(run.run_id)[:8],
            self._shard,
            number,
        ]
        return "/".join([f"{kind}_{verdict}", *sample, f"{'_'.join(map(str, name))}.{kind}"])

    def _buffer(self, path: Path, text: str) -> int:
        self._pending[path].append(data := text.encode())
        self._pending_bytes += len(data)
        return len(data)

    def _seal(self, number: int) -> None:
        spool = self._commit.spools[number] = self._state.spools[number]
        spool.sealed = True
        del self._open[spool.key]

    def _save(self, wait: bool = False) -> None:
        if self._writing:
            self._writing.result()
        commit, pending, now = self._commit, self._pending, time.monotonic()
        changed = bool(commit.positions or commit.spools or commit.restarted)
        if not changed and (self._state.finished or not commit.finished):
            self._committed_at = now
            return
        commit.summary_size, commit.seconds = self._state.summary_size, now - self._committed_at
        commit.devices = [str(self._caller.hardware)]
        sealed = {number: spool for number, spool in commit.spools.items() if spool.sealed}
        line = commit.line()
        self._state.absorb(line)
        self._commit, self._pending = Commit(), defaultdict(list)
        self._pending_bytes, self._committed_at = 0, now
        self._writing = self._disk.submit(self._write, pending, line, sealed)
        if wait:
            self._writing.result()

    def _write(
        self, pending: dict[Path, list[bytes]], line: bytes, sealed: dict[int, Spool]
    ) -> None:
        self._folder.manifest.unlink(missing_ok=True)
        for path, pieces in pending.items():
            append(path, b"".join(pieces))
        sync(self._work)
        append(self._journal, line)
        for number, spool in sealed.items():
            self._publish(number, spool)

    def _publish(self, number: int, spool: Spool) -> None:
        source = whole = self._spool_file(number)
        if self._job.records.kind == "bam":
            whole = self._work / "draft.bam"
            with source.open(encoding="utf-8") as lines:
                header = "".join(takewhile(lambda line: line[0] == "@", lines))
                lines.seek(len(header.encode()))
                threads = self._caller.writer_threads
                with (
                    whole.open("wb") as file,
                    record_sink(file, self._job.records, header, threads) as write,
                ):
                    for line in lines:
                        write(line)
            sync(whole)
        final = self._folder.path / spool.path
        final.parent.mkdir(parents=True, exist_ok=True)
        whole.replace(final)
        sync(final.parent)
        source.unlink(missing_ok=True)


def run_planned_shard(
    folder: RunFolder,
    description: dict[str, Any],
    shard: int,
    caller: Basecaller,
    job: Job,
    hooks: Hooks,
    wait: bool = False,
) -> None:
    with output_errors(folder.path), folder.locked(f"shard-{shard}", wait=wait):
        if not replay(folder.journal(shard))[0].finished:
            parts = list(shard_parts(description["files"], shard, description["shards"]))
            ShardWriter(folder, shard, caller, job).run([parts], hooks)
