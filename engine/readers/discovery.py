"""Finds the signal files among the paths that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from ..reads import Skipped
from .parts import Part

SUFFIXES = (".pod5", ".fast5", ".slow5", ".blow5")
END_MARKERS = {".pod5": b"\x8bPOD\r\n\x1a\n", ".blow5": b"5WOLB"}

PathLike = str | os.PathLike[str]


def ends_with(path: Path, marker: bytes) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - len(marker), 0))
        return size > len(marker) and file.read() == marker


def as_paths(inputs: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))


def find_parts(inputs: PathLike | Iterable[PathLike]) -> list[Part | Skipped]:
    """As `find_files`, but finding nothing is an error."""
    paths = as_paths(inputs)
    if found := find_files(paths):
        return found
    raise InputError(f"no {', '.join(SUFFIXES)} files in {', '.join(map(str, paths))}")


def find_files(inputs: Iterable[Path]) -> list[Part | Skipped]:
    """Every signal file once, in the order of `inputs` and by name within a folder.

    Links are followed. A folder that cannot be listed is reported in its place.
    """
    seen: set[tuple[int, int]] = set()

    def walk(path: Path) -> Iterator[Part | Skipped]:
        is_signal = path.suffix.lower() in SUFFIXES
        try:
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                return
            if path.is_dir():
                seen.add((status.st_dev, status.st_ino))
                # "._" files are the resource forks that macOS leaves on foreign disks.
                for name in sorted(name for name in os.listdir(path) if name[:2] != "._"):  # noqa: PTH208
                    yield from walk(path / name)
            elif is_signal:
                seen.add((status.st_dev, status.st_ino))
                file = Part(path, size=status.st_size)
                yield file if path.is_file() else Skipped(path, "is not a regular file")
        except OSError as error:
            if is_signal or isinstance(error, PermissionError):
                yield Skipped(path, f"cannot be opened ({error.strerror})")

    found: list[Part | Skipped] = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir() or path.suffix.lower() in SUFFIXES:
            found.extend(walk(path))
        else:
            found.append(Skipped(path, f"is not named like a signal file ({', '.join(SUFFIXES)})"))
    return found
