"""Follows a sequencer's folder, and gives each file once it is complete."""

import logging
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Event

from ..errors import Cancelled
from ..readers import Part
from ..readers.discovery import END_MARKERS, ends_with, find_files
from ..reads import Skipped

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
SETTLE_SECONDS = 10.0
"""FAST5 and SLOW5 have no end marker, so they must have been left alone this long."""
STALL_SECONDS = 60.0
"""After a run is over, a file that is cut short and has not grown for this long stays so."""
FINAL_SUMMARY = "final_summary*.txt"
SIGNAL_FOLDER = re.compile(r"(pod5|fast5)(_pass|_fail|_skip)?")
MINKNOW_FOLDERS = SIGNAL_FOLDER, re.compile(r"\d{8}_\d{4}_.+_[0-9a-f]{8}")
COUNTED = re.compile(r"^(pod5|fast5)_files_in_final_dest=(\d+)\s*$", re.M)


def _is_complete(part: Part, unchanged_seconds: float) -> bool:
    marker = END_MARKERS.get(part.path.suffix.lower())
    try:
        return ends_with(part.path, marker) if marker else unchanged_seconds >= SETTLE_SECONDS
    except OSError:  # The sequencer has just moved it.
        return False


class Watcher:
    def __init__(self, inputs: list[Path], idle_seconds: float, cancel: Event | None) -> None:
        self._inputs, self._idle_seconds, self._cancel = inputs, idle_seconds, cancel or Event()
        self._given: set[Part] = set()
        self._first_seen: dict[object, float] = {}
        self._seen_now: set[object] = set()
        self._last_change = time.monotonic()
        self.shortfalls: list[Skipped] = []
        """Final summaries that count more files than have arrived."""

    def rounds(self) -> Iterator[tuple[list[Part | Skipped], list[Part]]]:
        """All the input, and its newly complete files. Ends when every run in it is over and its
        files have arrived, or when nothing has changed for the idle time (0 is never)."""
        said: list[Skipped] = []
        while True:
            began, others = time.monotonic(), []
            found = find_files(self._inputs, others)
            files = [part for part in found if isinstance(part, Part)]
            waiting = {part: self._age(part) for part in files if part not in self._given}
            ready = [part for part, age in waiting.items() if _is_complete(part, age)]
            over = self._runs_are_over(files, others)
            self._first_seen = {thing: self._first_seen[thing] for thing in self._seen_now}
            self._seen_now, spent = set(), time.monotonic() - began
            if ready:
                self._given.update(ready)
                yield found, ready
            elif (over and all(age >= STALL_SECONDS for age in waiting.values())) or (
                0 < self._idle_seconds <= began - self._last_change
            ):
                return
            if [item.path for item in self.shortfalls] != [item.path for item in said]:
                for item in (said := self.shortfalls):
                    logger.info("waiting, as %s", item)
            # A huge folder is looked through less often, or that would take a core.
            if self._cancel.wait(0 if ready else max(POLL_SECONDS, 10 * spent)):
                raise Cancelled("stopped on request")

    def _age(self, thing: object) -> float:
        """For how long it has been seen."""
        now = time.monotonic()
        self._seen_now.add(thing)
        if thing not in self._first_seen:
            self._first_seen[thing] = self._last_change = now
        return now - self._first_seen[thing]

    def _homes(self, folder: Path) -> list[Path]:
        """Where the final summary of a folder's files may lie, the nearest first."""
        above = [folder, *folder.parents]
        roots = [n for n, path in enumerate(above) if path in self._inputs] or [0]
        for n, path in enumerate(above[: roots[-1] + 2]):
            if SIGNAL_FOLDER.fullmatch(path.name):  # MinKNOW's, whose summary lies beside it.
                return above[: n + 2]
        return above[: roots[-1] + 1 + above[roots[-1]].name.startswith(("pod5", "fast5"))]

    def _runs_are_over(self, files: list[Part], others: list[Path]) -> bool:
        @cache
        def summaries(folder: Path) -> list[Path]:
            return sorted(folder.glob(FINAL_SUMMARY))

        @cache
        def run_of(folder: Path) -> Path | None:
            return next(filter(summaries, self._homes(folder)), None)

        folders = {part.path.parent for part in files}
        folders.update(path.parent for path in others if path.match(FINAL_SUMMARY))
        # An input, or a folder of MinKNOW's, in which nothing has appeared may be yet to begin.
        begun = {above for folder in folders for above in (folder, *folder.parents)}
        named = (path for path in others if any(f.fullmatch(path.name) for f in MINKNOW_FOLDERS))
        folders.update(
            path for path in (*self._inputs, *named) if path not in begun and path.is_dir()
        )
        runs = set(map(run_of, folders))
        # Files that were called and then taken away have arrived too.
        paths, sizes = {part.path for part in files}, {part.size for part in files}
        paths.update(part.path for part in self._given if part.size not in sizes)
        for run in runs:
            # The summary also counts the signal folders that are not being watched.
            if run and not any(run.is_relative_to(path) for path in self._inputs):
                paths.update(part.path for part in find_files([run]) if part.path)
        arrived: dict[Path | None, Counter[str]] = defaultdict(Counter)
        for path in paths:
            arrived[run_of(path.parent)][path.suffix.lower()[1:]] += 1
        self.shortfalls = []
        settled = [self._check(summaries(run), arrived[run]) for run in sorted(filter(None, runs))]
        return None not in runs and all(settled) and not self.shortfalls

    def _check(self, summaries: list[Path], arrived: Counter[str]) -> bool:
        """Notes any shortfall, and says whether the summaries themselves are whole."""
        counted: Counter[str] = Counter()
        whole = True
        for summary in summaries:
            text = ""
            with suppress(OSError):
                text = summary.read_text("utf-8-sig", errors="replace")
            counts = {kind: int(count) for kind, count in COUNTED.findall(text)}
            counted.update(counts)
            age = self._age((summary, text))
            whole &= (any(counts.values()) and text.endswith("\n")) or age >= SETTLE_SECONDS
        for kind, count in counted.items():
            # A run's files may be converted one for one as they are written.
            here = arrived[kind] or arrived.total() - sum(arrived[other] for other in +counted)
            if here < count:
                reason = f"counts {count} {kind.upper()} files, of which {here} have arrived"
                self.shortfalls.append(Skipped(summaries[0], reason))
        return whole
