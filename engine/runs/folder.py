"""A run folder's layout and locks, and the file that says what it was started with."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OutputError
from ..readers import Part
from ..support.files import building_file
from ..writers.summary import SUMMARY_NAME

FORMAT_VERSION = 2
WORK = ".catcaller"
HARMLESS = {WORK, ".DS_Store", "lost+found", ".snakemake_timestamp"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def work(self) -> Path:
        return self.path / WORK

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def summary(self) -> Path:
        return self.path / SUMMARY_NAME

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def description(self) -> Path:
        return self.work / "run.json"

    def shard_folder(self, shard: int) -> Path:
        return self.work / f"shard-{shard}"

    def journal(self, shard: int) -> Path:
        return self.shard_folder(shard) / "commits.jsonl"

    def relative(self, path: Path) -> str:
        """How a path is stored, so that the input and the run folder can move together."""
        return os.path.relpath(path, self.path)

    def absolute(self, stored: str) -> Path:
        return Path(os.path.normpath(self.path / stored))

    def key(self, part: Part) -> str:
        """Names one state of one input file. In any other, it is a file not yet read."""
        state = f"{self.relative(part.path)!a} {tuple(part.stamp)}"
        return hashlib.blake2b(state.encode(), digest_size=8).hexdigest()

    def create(self) -> None:
        # Another shard may be making it now, so the names are listed once and judged together.
        names = {path.name for path in self.path.glob("*")}
        if self.path.is_file() or (WORK not in names and names - HARMLESS):
            raise OutputError(
                f"{self.path} holds something other than a run: choose an empty folder"
            )
        self.work.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def locked(self, name: str, shared: bool = False, wait: bool = False) -> Iterator[None]:
        """The system frees the lock when its process dies, however that comes about."""
        with (self.work / f"{name}.lock").open("a+") as file:
            try:
                fcntl.flock(
                    file,
                    (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB),
                )
            except BlockingIOError:
                raise OutputError(f"{self.path} is in use by another process") from None
            yield

    def read_description(self) -> dict[str, Any] | None:
        if not self.description.exists():
            return None
        try:
            description = json.loads(self.description.read_text("utf-8"))
        except ValueError as error:
            raise OutputError(f"{self.description} is damaged: start a new folder") from error
        if description["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{self.path} was written by a newer CATCaller: upgrade to resume it")
        return description

    def write_description(self, description: dict[str, Any]) -> None:
        with building_file(self.description) as draft:
            draft.write_text(json.dumps(description), "utf-8")
