"""The child process that opens signal files, so that a crash or hang in a native library ends
only this process.

It receives requests of (path, start, stop, may sample). For each it sends the number of reads in
the file, then an item for each read in the range, then a last word: the file's damage, or None.
Before the first read whose chemistry is in doubt come `SAMPLING` and the file's samples. If the
file cannot be opened, it sends just a `Skipped`. A bare path asks for a survey of that file.
An Ellipsis, at any point, only says that it is still working.
"""

import os
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Any

from ..errors import InputError, first_line
from ..reads import Read, RunInfo, Skipped
from .base import SAMPLING, SignalFile


def open_file(path: Path, keep_alive: Callable[[], None]) -> SignalFile:
    if path.stat().st_size == 0:
        raise InputError("it is empty")
    # Each library is slow to import, and a run seldom needs more than one.
    match path.suffix.lower():
        case ".pod5":
            from .pod5_file import Pod5File

            return Pod5File(path)
        case ".fast5":
            from .fast5_file import Fast5File

            return Fast5File(path)
        case _:
            from .slow5_file import open_slow5

            return open_slow5(path, keep_alive)


def send(stream: IO[Any], message: object) -> None:
    pickle.dump(message, stream, protocol=5)
    stream.flush()


def _survey(path: Path, keep_alive: Callable[[], None]) -> tuple[int, list[RunInfo]]:
    count, runs = 0, {}
    with suppress(Exception), closing(open_file(path, keep_alive)) as file:
        count = len(file)
        for run in file.runs():
            runs[run] = None
            keep_alive()
    return count, list(runs)


def _is_in_doubt(item: object) -> bool:
    return isinstance(item, Read) and not (item.run and item.run.chemistry.is_certain)


def serve() -> None:
    # The parent decides when to stop, and a library's prints must not enter the replies.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(FileNotFoundError):  # Or POD5 would upgrade old files in the working folder.
        os.environ.setdefault("POD5_MIGRATION_TMP_DIR", gettempdir())
    wanted = pickle.load(requests)
    send(replies, "ready")
    last_sign = time.monotonic()

    def keep_alive() -> None:
        """So that long work on a huge file is not taken for a hang."""
        nonlocal last_sign
        if time.monotonic() - last_sign > 1:
            last_sign = time.monotonic()
            send(replies, ...)

    while requests.peek(1):
        request = pickle.load(requests)
        if isinstance(request, Path):
            send(replies, _survey(request, keep_alive))
            continue
        path, start, stop, may_sample = request
        try:
            file = open_file(path, keep_alive)
        except Exception as error:  # Native libraries raise every kind on damaged data.
            send(replies, Skipped(path, f"cannot be opened: {first_line(error)}"))
            continue
        with closing(file):
            send(replies, len(file))
            for item in file.reads(range(len(file))[start:stop], wanted):
                # A file's only read is its own sample.
                if may_sample and len(file) > 1 and _is_in_doubt(item):
                    may_sample = False
                    send(replies, SAMPLING)
                    send(replies, file.samples())
                send(replies, item)
            damage = file.damage() if stop is None else None
        send(replies, damage and Skipped(path, damage, index=len(file)))


if __name__ == "__main__":
    serve()
