"""Finds the signal files among the paths that a user names."""

import logging
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError, UsageError
from ..reads import Skipped
from ..support.arguments import one_or_many
from .parts import Part, Stamp

logger = logging.getLogger(__name__)

SUFFIXES = (".pod5", ".fast5", ".slow5", ".blow5")
END_MARKERS = {".pod5": b"\x8bPOD\r\n\x1a\n", ".blow5": b"5WOLB"}
SYSTEM_FOLDERS = {
    "#recycle",
    "#snapshot",
    "$RECYCLE.BIN",
    "@Recently-Snapshot",
    "@Recycle",
    "@eaDir",
    "System Volume Information",
    "lost+found",
    "~snapshot",
}
"""The bins and snapshots of Windows and of file servers, which are hidden without a dot."""
MODEL_FILES = ("model.toml", "config.toml")

PathLike = str | os.PathLike[str]


def ends_with(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(marker), 0))
        return size > len(marker) and file.read() == marker


def as_paths(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    names = [os.fsdecode(path) for path in one_or_many("inputs", inputs, str, os.PathLike)]
    if not names or "" in names:  # Which would be taken for the working folder.
        raise UsageError("an input's name is empty" if names else "no input was given")
    return list(map(Path, names))


def is_signal_name(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_parts(inputs: PathLike | Iterable[PathLike]) -> list[Part | Skipped]:
    """As `find_files`, but an input without signal is pointed out, and none at all is an error."""
    paths = as_paths(inputs)
    found, kinds = find_files(paths), ", ".join(SUFFIXES)
    places = {part.path for part in found if part.path}
    folders = {place.parent for place in places}
    places.update(folders, *(folder.parents for folder in folders))
    empty = [path for path in paths if path not in places and not find_files([path])]
    refuse_models(empty)
    if not found:
        raise InputError(f"no {kinds} files in {', '.join(map(str, paths))}")
    for path in empty:
        logger.warning("no %s files in %s", kinds, path)
    return found


def refuse_models(paths: Iterable[Path]) -> None:
    """Other basecallers take the model as their first argument."""
    for path in paths:
        if any(os.path.isfile(path / name) for name in MODEL_FILES) and not find_files([path]):  # noqa: PTH113  (never raises)
            raise UsageError(f"{path} is a model, not reads: give it as the model (-m {path})")


def find_files(inputs: Iterable[Path], others: list[Path] | None = None) -> list[Part | Skipped]:
    """Every signal file once, in the order of `inputs` and by name within a folder.

    Links are followed, and hidden folders are entered only if they are named. What cannot be
    looked into is reported in its place. Folders, and files of other kinds, are added to `others`.
    """
    seen: set[tuple[int, int]] = set()
    others = [] if others is None else others

    def walk(path: Path, hidden: bool) -> Iterator[Part | Skipped]:
        try:
            status = path.stat()
            is_folder = stat.S_ISDIR(status.st_mode)
            if (status.st_dev, status.st_ino) in seen or (is_folder and hidden):
                return
            if is_folder:
                seen.add((status.st_dev, status.st_ino))
                others.append(path)
                # "._" files are the resource forks that macOS leaves on foreign disks.
                for name in sorted(name for name in os.listdir(path) if name[:2] != "._"):  # noqa: PTH208
                    yield from walk(path / name, name[0] == "." or name in SYSTEM_FOLDERS)
            elif is_signal_name(path):
                seen.add((status.st_dev, status.st_ino))
                file = Part(path, size=status.st_size, stamp=Stamp.of(status))
                is_regular = stat.S_ISREG(status.st_mode)
                yield file if is_regular else Skipped(path, "is not a regular file")
            else:
                others.append(path)
        except OSError as error:
            # A link that leads nowhere may stand for a folder on a disk that is not mounted.
            gone = isinstance(error, FileNotFoundError)
            if gone and not os.path.lexists(path):
                return
            if is_signal_name(path) or not (hidden or (gone and path.suffix)):
                yield Skipped(path, f"cannot be opened ({error.strerror})")

    found: list[Part | Skipped] = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir() or is_signal_name(path):
            found.extend(walk(path, hidden=False))
        else:
            found.append(Skipped(path, f"is not named like a signal file ({', '.join(SUFFIXES)})"))
    return found
