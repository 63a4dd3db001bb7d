"""Brings a run folder of format 1 to the present format.

Format 1 knew input files by path and size, and kept no checksums. So its calls are kept, and the
input counts as unread: the next attempt looks through it, and calls the ids that are new.
"""

import gzip
import json
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..models.description import Model
from ..support.files import building_file, sha256_of, sync
from ..support.htslib import import_pysam
from ..writers.text import cell
from .coverage import Source
from .folder import FORMAT_VERSION, RunFolder
from .journal import Attempt, Commit, Spool, journal_errors, roll_back, whole_lines
from .plan import UNDEALT, Share
from .record_files import record_names
from .store import ABSENT, UNKNOWN, Row, ledger_line, ledger_name

OLD_JOURNAL, OLD_LEDGER = "journal.jsonl", "summary.tsv"


def _old_commits(folder: RunFolder, shard: int) -> Iterator[dict[str, Any]]:
    journal = folder.shard_folder(shard) / OLD_JOURNAL
    with journal_errors(journal):
        yield from map(json.loads, whole_lines(journal))


def upgrade_description(
    folder: RunFolder, stored: dict[str, Any], models: list[Model]
) -> dict[str, Any]:
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    run = {key: stored[key] for key in ("command", "settings", "shards")}
    run["inputs"] = [folder.relative(Path(path)) for path in stored["inputs"]]
    run["format_version"] = FORMAT_VERSION
    run["plan"] = [
        list(Share(UNDEALT, folder.relative(Path(path)), size, 0, None, size))
        for path, size in stored["files"]
        if isinstance(size, int)
    ]
    commits = (each for n in range(run["shards"]) for each in _old_commits(folder, n + 1))
    if first := next(commits, None):
        on_cpu = first["devices"][0].startswith("the CPU")
        run["consensus"] = [model.consensus * on_cpu for model in models]
    # First, so that the earlier version no longer takes the folder for its own.
    folder.write_description(run)
    return run


def upgrade_shards(folder: RunFolder, run: dict[str, Any]) -> None:
    for shard in range(1, run["shards"] + 1):
        old = folder.shard_folder(shard) / OLD_JOURNAL
        if old.exists() and not folder.journal(shard).exists():
            with folder.locked(f"shard-{shard}"), journal_errors(old):
                _upgrade_shard(folder, shard, run["settings"]["records"]["kind"])


def _old_state(folder: RunFolder, shard: int) -> tuple[Commit, int]:
    """With the length of the old ledger. A sealed spool has an empty SHA-256, which fits none."""
    state, size = Commit(), 0
    for commit in _old_commits(folder, shard):
        size, state.finished = commit["summary_size"], commit["finished"]
        for number, spool in commit["spools"].items():
            sha256 = "" if spool.pop("sealed") else None
            state.spools[int(number)] = Spool(**spool, staged=f"{number}.spool", sha256=sha256)
        for path, (_, file_size) in commit["positions"].items():
            # The ledger has only a file's name, which several may share.
            source = Source(folder.relative(Path(path)), file_size)
            name = cell(Path(path).name).encode().hex()
            state.sources[name if state.sources.get(name, source) == source else path] = source
        device, counts = commit["devices"][0], commit["counts"]
        attempt = state.attempts.setdefault(device, Attempt(shard, "", "0.3.0 or earlier", device))
        attempt.reads += counts["called_reads"]
        attempt.bases += counts["bases"]
        attempt.samples += counts["samples"]
        attempt.seconds = round(attempt.seconds + commit["seconds"], 3)
    return state, size


def _sam_to_bam(sam: Path, bam: Path) -> None:
    """Format 1 held a BAM file's records as SAM text, until the file was whole."""
    pysam = import_pysam()
    with (
        pysam.AlignmentFile(str(sam), "r", check_sq=False) as text,
        pysam.AlignmentFile(str(bam), "wb", template=text) as file,
    ):
        for record in text.fetch(until_eof=True):
            file.write(record)


def _upgrade_shard(folder: RunFolder, shard: int, kind: str) -> None:
    """Harmless to repeat, until its last step writes the new journal."""
    work = folder.shard_folder(shard)
    state, size = _old_state(folder, shard)
    sealed = {number: spool for number, spool in state.spools.items() if spool.sha256 == ""}
    for spool in sealed.values():
        if (staged := work / spool.staged).exists():
            (final := folder.path / spool.path).parent.mkdir(parents=True, exist_ok=True)
            if kind == "bam":
                with building_file(final) as draft:
                    _sam_to_bam(staged, draft)
                staged.unlink()
            else:
                staged.replace(final)

    for number, spool in state.spools.items():
        if kind == "bam" and number not in sealed:
            roll_back(work / spool.staged, spool.size)
            _sam_to_bam(work / spool.staged, packed := work / "packed.bam")
            spool.staged = f"{number}.records"
            with gzip.open(packed) as records, (work / spool.staged).open("wb") as file:
                shutil.copyfileobj(records, file)
                spool.size = file.tell()
            sync(work / spool.staged)

    if folder.manifest.exists():  # It lacks the files that held only other shards' reads.
        listed = json.loads(folder.manifest.read_text("utf-8"))["files"]
        for spool in (spool for spool in sealed.values() if spool.path not in listed):
            spool.records = 0

    @lru_cache(1024)
    def names_in(number: int) -> set[str]:
        final = folder.path / sealed[number].path
        try:
            names = record_names(final, kind)
        except (OSError, ValueError):  # Which the check of the output will report.
            return set()
        state.spools[number] = replace(
            sealed[number], size=final.stat().st_size, sha256=sha256_of(final)
        )
        return names

    roll_back(work / OLD_LEDGER, size)
    with (ledger := work / ledger_name(0)).open("wb") as file:
        for line in whole_lines(work / OLD_LEDGER):
            key = line.partition(b"\t")[0].hex()
            row = Row.parse(ledger_line(key, UNKNOWN, line))
            is_there = row.spool not in sealed or row.name in names_in(row.spool)
            file.write(ledger_line(key, UNKNOWN if is_there else ABSENT, line))
        state.sizes[ledger.name] = file.tell()
    sync(ledger)
    with building_file(folder.journal(shard)) as draft:
        draft.write_bytes(state.line())
