"""A run folder's layout, its locks, and the record of what it was started with."""

import fcntl
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, OutputError
from ..files import building_file, sha256_of
from ..finish.kits import load_kit
from ..model import find_models
from ..settings import Settings
from .job import Job

FORMAT_VERSION = 1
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
        return self.path / "sequencing_summary.txt"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def description(self) -> Path:
        return self.work / "run.json"

    def shard_folder(self, shard: int) -> Path:
        return self.work / f"shard-{shard}"

    def journal(self, shard: int) -> Path:
        return self.shard_folder(shard) / "journal.jsonl"

    def shard_summary(self, shard: int) -> Path:
        return self.shard_folder(shard) / "summary.tsv"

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

    def write_description(self, **description: Any) -> None:
        with building_file(self.description) as draft:
            draft.write_text(json.dumps({"format_version": FORMAT_VERSION, **description}), "utf-8")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _file_digest(path: str | Path | None) -> str | None:
    try:
        return sha256_of(Path(path)) if path else None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def fingerprint(settings: Settings, job: Job) -> dict[str, Any]:
    """All that decides the records. Devices and threads may change from one attempt to the next."""
    kit = load_kit(settings.kit, settings.barcode_sequences) if settings.kit else None
    plain = ("beam", "consensus", "precision", "force_model", "trim", "split", "barcode_both_ends")
    return {
        "models": {model.name: model.sha256 for model in find_models(settings.model)},
        **{name: getattr(settings, name) for name in plain},
        "kit": kit and kit.name,
        "kit_sha256": kit and _digest(json.dumps([list(vars(end).values()) for end in kit.ends])),
        "sample_sheet_sha256": _file_digest(settings.sample_sheet),
        "reference_sha256": _file_digest(settings.reference),
        "records": asdict(job.records),
        "min_qscore": job.min_qscore,
        "read_ids_sha256": None
        if job.read_ids is None
        else _digest("\n".join(sorted(job.read_ids))),
        "max_reads": job.max_reads,
    }
