"""The parent's end of a reader process."""

import fcntl
import io
import os
import pickle
import select
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..errors import InputError, UsageError
from ..reads import Read, RunInfo, SignalSample, Skipped
from .base import SAMPLING
from .parts import Finished, Opened, Part, Survey

STALL_SECONDS = 120.0
"""A reader that sends nothing for this long is taken to hang."""
CRASHES_PER_FILE = 3
PIPE_BYTES = 1 << 20
PARTS_AHEAD = 4
"""Parts that the reader is told of in advance, so that small files follow without a pause."""
READER_ARGUMENT = "--serve-reads"
"""Makes a frozen bundle, which has no `python -m`, act as the reader."""


class _ReaderLost(Exception):
    pass


class _Replies(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        poller = select.poll()
        poller.register(self, select.POLLIN)
        if not poller.poll(1000 * STALL_SECONDS):
            raise _ReaderLost("hung")
        return super().readinto(buffer) or 0


class ReaderProcess:
    """Runs ahead of its consumer as far as its pipe holds. Only `wanted` reads are given."""

    def __init__(self, wanted: frozenset[str] | None = None) -> None:
        self._wanted = wanted
        self._owner = os.getpid()
        self._parts: deque[Part] = deque()
        self._unsampled: set[Path] = set()
        self._start()

    def _start(self) -> None:
        frozen = getattr(sys, "frozen", False)
        arguments = [READER_ARGUMENT] if frozen else ["-P", "-m", f"{__package__}.worker"]
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                "OPENBLAS_NUM_THREADS": "1",
                # Mapped pages of a huge file would count as this job's memory.
                "POD5_DISABLE_MMAP_OPEN": "1",
            },
        )
        assert self._process.stdout is not None
        descriptor = self._process.stdout.fileno()
        with suppress(OSError, AttributeError):  # Only Linux has it, and may refuse.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._replies = io.BufferedReader(_Replies(descriptor, closefd=False))
        self._ready = False
        self._send(self._wanted)
        for part in self._parts:
            self._request(part)

    def _check_owner(self) -> None:
        if os.getpid() != self._owner:  # It would take replies that the parent is waiting for.
            raise UsageError("reading that began before a fork cannot go on in the child")

    def _send(self, message: object) -> None:
        self._check_owner()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # The crash shows when its replies end.
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def _request(self, part: Part) -> None:
        self._send((part.path, part.start, part.stop, part.path not in self._unsampled))

    def _receive(self) -> Any:
        self._check_owner()
        try:
            while (message := pickle.load(self._replies)) is ...:
                pass
            return message
        except (EOFError, pickle.UnpicklingError):
            raise _ReaderLost("crashed") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def read(self, parts: Iterable[Part | Skipped]) -> Iterator[Opened | Finished | Read | Skipped]:
        """The parts' reads in order, with what could not be read in its place."""
        for part in parts:
            if isinstance(part, Skipped):
                yield from self._catch_up(0)
                yield part
            else:
                self._parts.append(part)
                self._request(part)
                yield from self._catch_up(PARTS_AHEAD)
        yield from self._catch_up(0)

    def _catch_up(self, ahead: int) -> Iterator[Opened | Finished | Read | Skipped]:
        while len(self._parts) > ahead:
            part = self._parts[0]
            yield from self._next_part()
            yield Finished(part)

    def _next_part(self) -> Iterator[Opened | Read | Skipped]:
        """The oldest part. Each of its reads is given, reported, or not wanted."""
        part = self._parts[0]
        index, stop = part.start, None
        samples: dict[RunInfo | None, SignalSample] = {}
        crashes = 0
        while True:
            item = None
            try:
                self.await_start()
                count = self._receive()
                if isinstance(count, Skipped):
                    yield count if stop is None else replace(count, index=index, reads=stop - index)
                    break
                if stop is None:
                    stop = count if part.stop is None else min(count, part.stop)
                    yield Opened(part, max(stop - index, 0))
                while index < stop:
                    if (item := self._receive()) == SAMPLING:
                        samples = self._receive()
                        item = None
                        continue
                    index += 1
                    if samples and isinstance(item, Read):
                        item = replace(item, sample=samples.get(item.run))
                    if item is not None:
                        yield item
                if damage := self._receive():
                    yield damage
                break
            except _ReaderLost as lost:
                self.close()
                if item == SAMPLING:  # The damage is another read's. Each must speak for itself.
                    self._unsampled.add(part.path)
                    self._parts[0] = replace(part, start=index)
                    self._start()
                    continue
                crashes += 1
                if stop is None or index >= stop or crashes == CRASHES_PER_FILE:
                    self._parts.popleft()
                    self._start()
                    left = 0 if stop is None else stop - index
                    reason = f"is damaged: its reader {lost}"
                    yield Skipped(
                        part.path, reason, index=None if stop is None else index, reads=left
                    )
                    return
                self._parts[0] = replace(part, start=index + 1)
                self._start()
                reason = f"read number {index + 1} is damaged: its reader {lost}"
                yield Skipped(part.path, reason, index=index, reads=1)
                index += 1
        self._parts.popleft()

    def survey(self, path: Path) -> Survey:
        """What a file holds, from its metadata. Damage is left for its reading to report."""
        self._send(path)
        try:
            self.await_start()
            return Survey(*self._receive())
        except _ReaderLost:
            self.close()
            self._start()
            return Survey(0, [])

    def await_start(self) -> None:
        try:
            self._ready = self._ready or self._receive() == "ready"
        except _ReaderLost:
            raise InputError(f"the reader process cannot start under {sys.executable}") from None

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)
