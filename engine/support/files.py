"""Writes files and folders so that only whole ones ever bear their final name."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from ..errors import OutputError

PARTIAL = ".partial"


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _draft_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}{PARTIAL}")


@contextmanager
def building_file(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which replaces `path` if the block ends well."""
    draft = _draft_name(path)
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def building_folder(path: Path) -> Iterator[Path]:
    """Gives a draft folder, which becomes `path` if the block ends well. Nothing is replaced."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise OutputError(f"{path} already exists: choose another name, or remove it")
    draft = _draft_name(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
