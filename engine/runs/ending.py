"""Brings a run to its end: calls all that its shards do not cover, until the output and the
input agree. A run without shards is nothing else."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..basecaller import Basecaller
from ..pipeline.tally import total_size
from ..readers import Part, log_skipped
from ..readers.discovery import find_files
from ..reads import Skipped
from .audit import Findings, OutputCheck, audit
from .coverage import Source, parts_left
from .folder import RunFolder
from .job import Hooks, Job
from .manifest import Manifest, write_manifest
from .plan import Share
from .shard import ShardWriter, is_finished
from .store import ShardStore
from .watch import Watcher

MAX_ROUNDS = 4
"""Of calling and auditing. Input that is still changing after them is reported."""


class _Ending:
    def __init__(
        self, folder: RunFolder, stores: list[ShardStore], writer: ShardWriter, job: Job
    ) -> None:
        self._folder, self._stores, self._writer, self._job = folder, stores, writer, job
        self.files: dict[str, Part] = {}
        """The input as it was last listed, by source."""
        self._unlisted: list[Skipped] = []
        self._tried: set[str] = set()
        self._looked_past_limit = False
        self.found = Findings()

    def list_input(self, listed: Iterable[Part | Skipped]) -> None:
        self.files, self._unlisted = {}, []
        for part in listed:
            if isinstance(part, Part):
                self.files[self._folder.key(part)] = part
            else:
                self._unlisted.append(part)

    def _sources(self) -> dict[str, Source]:
        sources: dict[str, Source] = {}
        for store in self._stores:
            for key, source in store.state.sources.items():
                sources[key] = source.joined(sources.get(key))
        return sources

    def _is_at_limit(self) -> bool:
        return 0 < self._job.max_reads <= max(self.found.counts.called_reads, self._writer.taken)

    def _left(self, keys: Iterable[str]) -> dict[str, list[Part]]:
        sources, uncalled = self._sources(), self.found.uncalled
        left = {
            key: parts_left(self.files[key], sources.get(key), uncalled.get(key, ()))
            for key in keys
        }
        return {key: parts for key, parts in left.items() if parts}

    def call(self, keys: Iterable[str], past_limit: bool = False) -> bool:
        """Whether there was anything to try."""
        left = self._left(keys)
        for key in left:
            self._writer.skips.pop(key, None)
        self._tried.update(left)
        parts = [part for parts in left.values() for part in parts]
        self._writer.call(parts, total_size(self.files.values()), past_limit)
        return bool(left)

    def audit(self, missing: set[str]) -> None:
        self.found = audit(self._stores, self.files, missing)
        if self.found.withdrew or self.found.uncalled:
            self._writer.forget_ids()

    def mend(self) -> bool:
        """Calls what the audit or the last listing brought to light. Whether there was any."""
        if self._is_at_limit():
            if self._looked_past_limit or not self.found.surplus:
                return False
            self._looked_past_limit = True
            return self.call(self.files, past_limit=True)
        # Under a limit, there may now be room for reads that were passed over.
        has_room = self._job.max_reads and self.found.withdrew
        again = self.files if has_room else self.found.uncalled
        return self.call(key for key in self.files if key not in self._tried or key in again)

    def skipped(self, expected: dict[Path, int]) -> Iterator[Skipped]:
        """`expected` has the sizes of the files that the run set out to call."""
        yield from self._unlisted
        sources, skips = self._sources(), self._writer.skips
        for key in self.files:
            yield from skips.get(key, ())
        if not self._is_at_limit():
            for key in self._left(self.files):
                if not any(skips.get(key, ())):
                    yield Skipped(
                        self.files[key].path, "had reads left when the run ended: run it again"
                    )
        surplus: Counter[Path] = Counter()
        for key, reads in self.found.surplus.items():
            surplus[self._folder.absolute(sources[key].path)] += reads
        present = {part.path: part.size for part in self.files.values()}
        for path, reads in surplus.items():
            fate = "has changed" if path in present else "was removed"
            yield Skipped(
                path,
                f"{fate}: the output keeps {reads:,} of its reads that were not found in the input",
            )
        renamed = Counter(size for path, size in present.items() if path not in expected)
        known = {self._folder.absolute(each.path) for each in sources.values() if each.is_whole}
        for path in expected.keys() - present.keys() - surplus.keys() - known:
            renamed[expected[path]] -= 1
            if renamed[expected[path]] < 0 and not self._is_at_limit():
                yield Skipped(path, "was removed before all its reads were called")


def end_run(
    folder: RunFolder,
    description: dict[str, Any],
    caller: Basecaller,
    job: Job,
    hooks: Hooks,
    watcher: Watcher | None = None,
) -> Manifest | None:
    """None while some shard has work left."""
    shards = range(1, description["shards"] + 1)
    inputs = [folder.absolute(path) for path in description["inputs"]]
    if len(shards) > 1 and not all(is_finished(folder, shard) for shard in shards):
        return None
    with folder.locked("finish", wait=True):
        stores = []
        for shard in shards:
            with folder.locked(f"shard-{shard}", wait=True):  # It may still be publishing.
                stores.append(ShardStore(folder, shard, job.packing(caller)))
        check = OutputCheck(folder, job.records, hooks)
        check.missing(stores)
        with ShardWriter(stores, caller, job, hooks) as writer:
            ending = _Ending(folder, stores, writer, job)
            if watcher:
                folder.manifest.unlink(missing_ok=True)
                for listed, ready in watcher.rounds():
                    ending.list_input(listed)
                    ending.call(map(folder.key, ready))
                    if 0 < job.max_reads <= writer.taken:
                        break
            ending.list_input(find_files(inputs))
            shares = map(Share._make, description["plan"])
            expected = {folder.absolute(share.path): share.file_size for share in shares}
            expected = expected or {part.path: part.size for part in ending.files.values()}
            ending.call(ending.files)
            for round_ in range(1, MAX_ROUNDS + 1):
                ending.list_input(find_files(inputs))
                ending.audit(check.missing(stores))
                if round_ == MAX_ROUNDS or not ending.mend():
                    break
            skipped = [*ending.skipped(expected), *(watcher.shortfalls if watcher else ())]
            for item in skipped:
                if not item.reads and writer.tally.skips.add(item):  # Not yet logged.
                    log_skipped(item)
        counts, barcodes = ending.found.counts, caller.finisher.barcodes
        return write_manifest(folder, description, stores, counts, skipped, barcodes)
