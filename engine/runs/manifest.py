"""Writes the summary, the report and last the manifest."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..calls import Barcode
from ..errors import InputError, UsageError
from ..pipeline.tally import Counts
from ..readers import PathLike
from ..reads import RunInfo, Skipped
from ..report import About, write_report
from ..report.samples import Sample, multiqc_path
from ..support.files import PARTIAL, building_file, sha256_of
from ..support.version import __version__
from ..writers.summary import summary_header
from .folder import FORMAT_VERSION, RunFolder
from .journal import Attempt
from .store import ShardStore


@dataclass(frozen=True)
class Manifest:
    status: str
    """complete, skipped_input or nothing_called."""
    catcaller_version: str
    finished_at: str
    command: str
    inputs: list[str]
    settings: dict[str, Any]
    """With each model's name and SHA-256 under "models", and under "earlier_models" those that
    the run began with, if they are no longer shipped."""
    devices: list[str]
    seconds: float
    """Spent calling, summed over attempts and shards."""
    counts: Counts
    skipped: list[Skipped]
    files: dict[str, dict[str, Any]]
    """By path within the folder: bytes, sha256 and, for reads, records."""
    attempts: list[Attempt] = field(default_factory=list)
    """Each process that called reads, with the device, back end and precision that it used."""
    runs: list[dict[str, str]] = field(default_factory=list)
    """Each sequencing run in the input, as its files describe it, with the model that called it."""
    samples: dict[str, Sample] = field(default_factory=dict)
    """By alias, barcode or sample id. One that has no reads is there too."""

    def save(self, path: Path) -> None:
        table = {"format_version": FORMAT_VERSION} | asdict(self)
        with building_file(path) as draft:
            draft.write_text(json.dumps(table, indent=2, default=str) + "\n", "utf-8")

    @classmethod
    def load(cls, path: PathLike) -> "Manifest":
        try:
            table = json.loads(Path(path).read_text("utf-8"))
            if table.pop("format_version") > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer CATCaller: upgrade to read it")
            table["counts"] = Counts(**table["counts"])
            table["attempts"] = [Attempt(**attempt) for attempt in table.get("attempts", ())]
            table["samples"] = {name: Sample(**s) for name, s in table.get("samples", {}).items()}
            table["skipped"] = [
                Skipped(**item | {"path": item["path"] and Path(item["path"])})
                for item in table["skipped"]
            ]
            return cls(**table)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or is not a run's manifest") from error


def status_of(counts: Counts, skipped: list[Skipped]) -> str:
    return "nothing_called" if not counts.bases else "skipped_input" if skipped else "complete"


def _entry(path: Path) -> dict[str, Any]:
    return {"bytes": path.stat().st_size, "sha256": sha256_of(path)}


def _overviews(folder: RunFolder) -> dict[str, dict[str, Any]]:
    paths = folder.report, multiqc_path(folder.report), folder.summary
    return {path.name: _entry(path) for path in paths}


def _about(manifest: Manifest, expected: list[Barcode]) -> About:
    settings = manifest.settings
    facts = manifest.catcaller_version, settings["kit"] or "", settings["min_qscore"]
    return About(manifest.runs, *facts, expected, manifest.skipped)


def _expected(
    runs: list[dict[str, str]], barcodes: Callable[[RunInfo], list[Barcode]]
) -> list[Barcode]:
    expected = []
    for run in runs or [{}]:
        # With no run to go by, a sheet may not say which of its rows hold.
        with suppress(UsageError):
            place = {key: run.get(key, "") for key in ("flow_cell_id", "device_id")}
            expected += barcodes(replace(RunInfo(), **place))
    return expected


def report_on(source: Path, page: Path) -> None:
    """`source` is a summary or a run folder. A run's own summary has its manifest to add to it."""
    run = RunFolder(source if source.is_dir() else source.parent)
    summary, about = run.summary if source.is_dir() else source, About()
    if summary == run.summary and run.manifest.exists():
        with suppress(InputError):  # It may be another program's.
            manifest = Manifest.load(run.manifest)
            listed = manifest.samples.items()
            expected = [Barcode("", s.barcode, "", name, s.type) for name, s in listed if s.barcode]
            about = _about(manifest, expected)
    write_report(summary, page, about)


def write_manifest(
    folder: RunFolder,
    description: dict[str, Any],
    stores: list[ShardStore],
    counts: Counts,
    skipped: list[Skipped],
    barcodes: Callable[[RunInfo], list[Barcode]],
) -> Manifest:
    """A folder in which nothing has changed is left as it is."""
    settings = description["settings"]
    skipped = sorted(skipped, key=lambda item: (str(item.path), item.index or 0))
    attempts = [attempt for store in stores for attempt in store.state.attempts.values()]
    spools = (spool for store in stores for spool in store.published.values())
    files = {
        spool.path: {"bytes": spool.size, "sha256": spool.sha256, "records": spool.records}
        for spool in sorted(spools, key=lambda spool: spool.path)
    }
    indexes = sorted(index for store in stores for index in store.indexes())
    files |= {str(index.relative_to(folder.path)): _entry(index) for index in indexes}
    runs = {name: run for store in stores for name, run in store.state.runs.items()}
    manifest = Manifest(
        status_of(counts, skipped),
        __version__,
        datetime.now(UTC).isoformat(timespec="seconds"),
        description["command"],
        [str(folder.absolute(path)) for path in description["inputs"]],
        settings,
        list(dict.fromkeys(attempt.device for attempt in attempts)),
        round(sum(attempt.seconds for attempt in attempts), 3),
        counts.with_skips(skipped),
        skipped,
        files,
        attempts,
        [runs[name] for name in sorted(runs)],
    )
    with suppress(FileNotFoundError, InputError):
        earlier = Manifest.load(folder.manifest)
        same = replace(manifest, finished_at=earlier.finished_at, files=files | _overviews(folder))
        if earlier == replace(same, samples=earlier.samples):
            return earlier
    folder.manifest.unlink(missing_ok=True)
    for draft in folder.path.glob(f".*{PARTIAL}"):
        draft.unlink()
    with building_file(folder.summary) as draft, draft.open("wb") as summary:
        header = summary_header(bool(settings["kit"]), bool(settings["reference_sha256"]))
        summary.write(header.encode())
        for store in stores:
            summary.writelines(store.summary_rows())
    about = _about(manifest, _expected(manifest.runs, barcodes))
    samples = write_report(folder.summary, folder.report, about)
    manifest = replace(manifest, samples=samples, files=files | _overviews(folder))
    manifest.save(folder.manifest)
    return manifest
