"""Ends a run: joins its shards, and writes the summary, the report and last the manifest."""

import json
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import OutputError
from ..files import PARTIAL, building_file, sha256_of
from ..htslib import import_pysam
from ..reads import Skipped
from ..report import write_report
from ..tally import Skips
from ..version import __version__
from ..writers.summary import COLUMNS, summary_columns
from .folder import FORMAT_VERSION, RunFolder
from .job import Counts, SeenIds
from .journal import Commit, replay, skip_from_dict, skip_to_dict

BATCH, PARENT, NAME, PASSED, LENGTH = map(
    COLUMNS.index,
    ("batch_id", "parent_read_id", "read_id", "passes_filtering", "sequence_length_template"),
)


@dataclass(frozen=True)
class Manifest:
    status: str
    """complete, skipped_input or nothing_called."""
    catcaller_version: str
    finished_at: str
    command: str
    inputs: list[str]
    settings: dict[str, Any]
    """With each model's name and SHA-256 under "models"."""
    devices: list[str]
    seconds: float
    """Spent calling, summed over attempts and shards."""
    counts: Counts
    skipped: list[Skipped]
    files: dict[str, dict[str, Any]]
    """By path within the folder: bytes, sha256 and, for reads, records."""

    def save(self, path: Path) -> None:
        nested = {"counts": vars(self.counts), "skipped": list(map(skip_to_dict, self.skipped))}
        with building_file(path) as draft:
            table = {"format_version": FORMAT_VERSION} | vars(self) | nested
            draft.write_text(json.dumps(table, indent=2) + "\n", "utf-8")

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        table = json.loads(path.read_text("utf-8"))
        del table["format_version"]
        skipped = list(map(skip_from_dict, table["skipped"]))
        return cls(**table | {"counts": Counts(**table["counts"]), "skipped": skipped})


def status_of(counts: Counts, skipped: list[Skipped]) -> str:
    return "nothing_called" if not counts.bases else "skipped_input" if skipped else "complete"


def _drop_records(path: Path, names: set[str]) -> None:
    """Harmless to repeat, should a kill fall between this and the manifest."""
    pysam = import_pysam()
    with building_file(path) as draft:
        if path.suffix == ".bam":
            with (
                pysam.AlignmentFile(str(path), check_sq=False) as old,
                pysam.AlignmentFile(str(draft), "wb", template=old) as new,
            ):
                for record in old.fetch(until_eof=True):
                    if record.query_name not in names:
                        new.write(record)
            return
        size = {".sam": 1, ".fasta": 2, ".fastq": 4}[path.suffix]
        with path.open("rb") as old, draft.open("wb") as new:
            for lines in zip(*[old] * size, strict=True):
                if lines[0].split(maxsplit=1)[0][size > 1 :].decode() not in names:
                    new.writelines(lines)


def _unique_rows(folder: RunFolder, shard: int, state: Commit, seen: SeenIds) -> Iterator[bytes]:
    """A shard's rows without the reads that an earlier shard had, which leave its files too."""
    repeated: dict[int, set[str]] = {}
    counts = state.counts
    with folder.shard_summary(shard).open("rb") as file:
        for parent, rows in groupby(file, lambda row: row.split(b"\t")[PARENT]):
            if seen.add(parent.decode()):
                yield from rows
                continue
            counts.called_reads -= 1
            counts.duplicate_reads += 1
            counts.extra_split_records += 1
            for cells in (row.decode().split("\t") for row in rows):
                repeated.setdefault(int(cells[BATCH]), set()).add(cells[NAME])
                counts.extra_split_records -= 1
                counts.passed_records -= cells[PASSED] == "TRUE"
                counts.failed_records -= cells[PASSED] != "TRUE"
                counts.bases -= int(cells[LENGTH])
    for number, names in repeated.items():
        spool = state.spools[number]
        spool.records -= len(names)
        if spool.records:
            _drop_records(folder.path / spool.path, names)
        else:
            (folder.path / state.spools.pop(number).path).unlink(missing_ok=True)


def _join_summaries(folder: RunFolder, states: list[Commit], summary: BinaryIO) -> None:
    if len(states) == 1:
        with folder.shard_summary(1).open("rb") as rows:
            shutil.copyfileobj(rows, summary)
        return
    with closing(SeenIds()) as seen:
        for shard, state in enumerate(states, 1):
            summary.writelines(_unique_rows(folder, shard, state, seen))


def finish_run(folder: RunFolder, description: dict[str, Any]) -> Manifest | None:
    """None while some shard has work left."""
    with folder.locked("finish", wait=True):
        if folder.manifest.exists():
            return Manifest.load(folder.manifest)
        states = []
        for shard in range(1, description["shards"] + 1):
            states.append(replay(folder.journal(shard))[0])
            if not states[-1].finished:
                return None
        for draft in folder.path.rglob(f".*{PARTIAL}"):
            draft.unlink()
        settings = description["settings"]
        with building_file(folder.summary) as draft, draft.open("wb") as summary:
            columns = summary_columns(bool(settings["kit"]), bool(settings["reference_sha256"]))
            summary.write("\t".join(columns).encode() + b"\n")
            _join_summaries(folder, states, summary)
        skips = Skips()
        for skipped in (skipped for state in states for skipped in state.skips):
            skips.add(skipped)
        listed = sorted(skips, key=lambda item: (str(item.path), item.index or 0))
        counts = sum((state.counts for state in states), Counts()).with_skips(listed)
        write_report(folder.summary, folder.report, listed)
        files = {
            spool.path: {"records": spool.records}
            for state in states
            for spool in state.spools.values()
        }
        files |= {folder.summary.name: {}, folder.report.name: {}}
        manifest = Manifest(
            status_of(counts, listed),
            __version__,
            datetime.now(UTC).isoformat(timespec="seconds"),
            description["command"],
            description["inputs"],
            settings,
            list(dict.fromkeys(device for state in states for device in state.devices)),
            round(sum(state.seconds for state in states), 3),
            counts,
            listed,
            {name: _checked(folder.path / name) | facts for name, facts in sorted(files.items())},
        )
        manifest.save(folder.manifest)
        return manifest


def _checked(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise OutputError(
            f"{path} was removed before the run had ended: put it back, and run again"
        )
    return {"bytes": path.stat().st_size, "sha256": sha256_of(path)}
