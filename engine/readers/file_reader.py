"""What a reader process does. A crash or hang in a native library ends only that process."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import gettempdir
from uuid import uuid4

from isal.isal_zlib import crc32

from ..errors import InputError, first_line
from ..reads import UNKNOWN_RUN, Read, RunInfo, SignalSample, Skipped
from ..support.shared import MemoryFile
from ..support.workers import keep_alive
from .base import SignalFile
from .batch import Batch, Reads
from .parts import Survey

BATCH_READS = 2048
OPEN_FILES = 3
"""The next files are begun while the last of one is still asked for."""


@dataclass(frozen=True)
class Piece:
    """Reads `start` up to `stop` of a file."""

    path: Path
    ticket: int
    """The same for all pieces of a part, for which the file stays open."""
    start: int
    stop: int | None


@cache
def _upgrade_folder() -> Path:
    """One for the process, as the library reads the variable only when it is imported."""
    variable = "POD5_MIGRATION_TMP_DIR"
    folder = Path(os.environ.get(variable) or gettempdir(), f"catcaller-{uuid4().hex}")
    os.environ[variable] = str(folder)
    return folder


@contextmanager
def _room_to_upgrade() -> Iterator[None]:
    """POD5 upgrades an old file's tables in copies. Once open they can go, and must: it would put
    them in the working folder, and leave them when this process is killed."""
    with ExitStack() as stack:
        with suppress(OSError):  # A file that is not old needs no such folder.
            (folder := _upgrade_folder()).mkdir(0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield


def open_file(path: Path) -> SignalFile:
    if path.stat().st_size == 0:
        raise InputError("it is empty")
    # Each library is slow to import, and a run seldom needs more than one.
    match path.suffix.lower():
        case ".pod5":
            with _room_to_upgrade():
                from .pod5_file import Pod5File

                return Pod5File(path)
        case ".fast5":
            from .fast5_file import Fast5File

            return Fast5File(path)
        case _:
            from .slow5_file import open_slow5

            return open_slow5(path, keep_alive)


def _checksums(reads: list[Read]) -> list[tuple[int, int]]:
    run = (reads[0].run if reads else None) or UNKNOWN_RUN
    facts = run.run_id, run.flow_cell_id, run.flow_cell, run.kit, run.sample_id, run.experiment_id
    of_run, found = ascii(facts), []
    for read in reads:
        of_signal = crc32(read.signal)
        text = f"({of_run}, {read.calibration}, {read.channel})"
        found.append((of_signal, crc32(text.encode(), of_signal)))
    return found


class FileReader:
    """Gives only `wanted` reads, and about `batch_samples` at a time."""

    def __init__(self, wanted: frozenset[str] | None, batch_samples: int) -> None:
        self._wanted, self._batch_samples = wanted, batch_samples
        self._files: dict[int, SignalFile | Skipped] = {}
        self._left_over: dict[tuple[int, int], Read] = {}

    def _open(self, piece: Piece) -> SignalFile | Skipped:
        if piece.ticket not in self._files:
            if len(self._files) == OPEN_FILES:
                oldest = self._files.pop(min(self._files))
                if isinstance(oldest, SignalFile):
                    oldest.close()
            try:
                file = open_file(piece.path)
            except Exception as error:  # Native libraries raise every kind on damaged data.
                file = Skipped(piece.path, f"cannot be opened: {first_line(error)}")
            self._files[piece.ticket] = file
        return self._files[piece.ticket]

    def count(self, piece: Piece) -> int | Skipped:
        file = self._open(piece)
        return file if isinstance(file, Skipped) else len(file)

    def samples(self, piece: Piece) -> dict[RunInfo, SignalSample]:
        file = self._open(piece)
        return {} if isinstance(file, Skipped) else file.samples()

    def survey(self, path: Path) -> Survey:
        count, runs = 0, {}
        with suppress(Exception), closing(open_file(path)) as file:
            count = len(file)
            for run in file.runs():
                runs[run] = None
                keep_alive()
        return Survey(count, list(runs))

    def batch(self, piece: Piece, spare: MemoryFile | None = None) -> Batch:
        """The piece's first reads. It stops short when it is full, or at a change of run."""
        if isinstance(file := self._open(piece), Skipped):
            return Batch(skipped=[file], span=range(piece.start, piece.start), file_reads=-1)
        reads: list[Read] = []
        skipped, samples = [], 0
        index, stop = piece.start, len(file) if piece.stop is None else min(piece.stop, len(file))
        while index < stop and samples < self._batch_samples and len(reads) < BATCH_READS:
            keep_alive()
            item = self._left_over.pop((piece.ticket, index), None) or file.item(
                index, self._wanted
            )
            if isinstance(item, Read):
                if skipped or (reads and item.run is not reads[0].run and item.run != reads[0].run):
                    self._left_over = {(piece.ticket, index): item}
                    break
                reads.append(item)
                samples += len(item.signal)
            elif item:
                skipped.append(item)
            index += 1
        damage = file.damage() if index >= stop and piece.stop is None else None
        if damage:
            skipped.append(Skipped(piece.path, damage, index=len(file)))
        return Batch(
            Reads.of(reads, _checksums(reads), spare),
            skipped,
            span=range(piece.start, index),
            file_reads=len(file),
            is_last=index >= stop and not damage,
        )
