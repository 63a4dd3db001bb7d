"""What a run was started with, and whether a later command means the same run."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..basecaller import Basecaller
from ..errors import InputError, OutputError
from ..finish.samples import kits_of
from ..models.catalogue import find_models, successor_of
from ..readers import Part
from ..reads import Skipped
from ..settings import Settings
from ..support.files import sha256_of
from .coverage import Source
from .folder import FORMAT_VERSION, RunFolder
from .job import Job
from .journal import replay
from .plan import UNDEALT, Share, deal
from .upgrade import upgrade_description, upgrade_shards

logger = logging.getLogger(__name__)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _file_digest(path: str | Path | None) -> str | None:
    try:
        return sha256_of(Path(path)) if path else None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def fingerprint(settings: Settings, job: Job) -> dict[str, Any]:
    """All that decides the records. Devices and threads may change from one attempt to the next."""
    kits = kits_of(settings)
    plain = ("beam", "consensus", "precision", "force_model", "trim", "split", "barcode_both_ends")
    return {
        "models": {model.name: model.sha256 for model in find_models(settings.model)},
        **{name: getattr(settings, name) for name in plain},
        "kit": " ".join(kit.name for kit in kits) or None,
        "kit_sha256": " ".join(_digest(json.dumps(kit.identity())) for kit in kits) or None,
        "keep_barcodes": settings.keep_barcodes or None,
        "sample_sheet_sha256": _file_digest(settings.sample_sheet),
        "reference_sha256": _file_digest(settings.reference),
        "mm2_options": settings.mm2_options,
        "bed_file_sha256": _file_digest(settings.bed_file),
        "records": {key: getattr(job.records, key) for key in ("kind", "moves", "header_style")},
        "compress": job.records.compress or None,
        "min_qscore": job.min_qscore,
        "read_ids_sha256": None
        if job.read_ids is None
        else _digest("\n".join(sorted(job.read_ids))),
        "max_reads": job.max_reads,
    }


def _known_files(folder: RunFolder, stored: dict[str, Any]) -> list[Source]:
    known = [Source(share.path, share.file_size) for share in map(Share._make, stored["plan"])]
    for shard in range(1, stored["shards"] + 1):
        known += replay(folder.journal(shard))[0].sources.values()
    return known


def _left_out(
    folder: RunFolder, stored: dict[str, Any], inputs: list[str], parts: list[Part | Skipped]
) -> Path | None:
    """An earlier input that the command lacks, unless its files show that it has only moved."""
    dropped = [folder.absolute(path) for path in sorted(set(stored["inputs"]) - set(inputs))]
    if not dropped:
        return None
    files = [part for part in parts if isinstance(part, Part)]
    marks = {(part.size, mark) for part in files for mark in (part.path.name, part.stamp.modified)}
    is_here: dict[Path, bool] = {}
    for source in _known_files(folder, stored):
        path = folder.absolute(source.path)
        is_twin = not marks.isdisjoint({(source.size, path.name), (source.size, source.modified)})
        is_here[path] = is_twin or is_here.get(path, False)
    if is_here and not any(is_here.values()):
        return dropped[0]
    lacking = {place for path in is_here if not is_here[path] for place in _places(path)}
    return next((path for path in dropped if path in lacking), None)


def _places(path: Path) -> list[Path]:
    return [path, *path.parents] if path.exists() else []


def describe(
    folder: RunFolder,
    paths: list[Path],
    parts: list[Part | Skipped],
    settings: Settings,
    job: Job,
    shards: int,
    fixed: bool,
) -> dict[str, Any]:
    """Record what a new run is, or check that this is the run that the folder holds.

    Unless the number of `shards` is `fixed`, a run keeps the number that it has.
    """
    wanted, inputs = fingerprint(settings, job), list(map(folder.relative, paths))
    with folder.locked("start", wait=True):
        stored = folder.read_description()
        if stored is None and any(folder.work.glob("shard-*/")):
            raise OutputError(f"{folder.description} is missing: start a new folder")
        if stored is None:
            run = {"format_version": FORMAT_VERSION, "command": job.command, "settings": wanted}
            run |= {"shards": shards, "inputs": [], "plan": []}
        else:
            # A setting that is newer than the folder has None as its default.
            run = _with_successors(stored, wanted["models"])
            began = run["settings"]
            if differing := [key for key, now in wanted.items() if began.get(key) != now]:
                raise OutputError(
                    f"{folder.path} holds a run with other settings ({', '.join(differing)}): "
                    f"repeat its command ({stored['command']}), or choose a new folder"
                )
            if stored["shards"] != shards and (fixed or stored["shards"] == 1):
                held = f"of {stored['shards']} shards, not {shards}"
                held = held if stored["shards"] > 1 else "without shards or a scheduler"
                raise OutputError(f"{folder.path} holds a run {held}: finish it as it began")
            run = upgrade_description(folder, run, find_models(settings.model))
            upgrade_shards(folder, run)
            if lacking := _left_out(folder, run, inputs, parts):
                raise OutputError(
                    f"{folder.path} holds a run with other settings (inputs): it has the reads of "
                    f"{lacking}, so give those too, or choose a new folder"
                )
        if earlier := run["settings"].get("earlier_models"):
            logger.warning(
                "the run began with %s, which is no longer shipped: any reads left are called "
                "by %s, in a read group of their own",
                *(" and ".join(names) for names in (earlier, wanted["models"])),
            )
        is_dealt = any(Share._make(share).shard != UNDEALT for share in run["plan"])
        if run["shards"] > 1 and not (is_dealt and set(run["inputs"]) <= set(inputs)):
            run = run | {"plan": list(map(list, deal(folder, parts, run["shards"])))}
        run = run | {"inputs": inputs}
        if run != stored:
            folder.write_description(run)
    return run


def _with_successors(run: dict[str, Any], models: dict[str, str]) -> dict[str, Any]:
    """A run whose models are no longer shipped goes on with those that took their places."""
    settings = run["settings"]
    retired = {name: sha256 for name, sha256 in settings["models"].items() if name not in models}
    successors = [successor_of(name) for name in retired]
    if not retired or not all(each and models.get(each.name) == each.sha256 for each in successors):
        return run
    earlier = settings.get("earlier_models", {}) | retired
    run = {key: value for key, value in run.items() if key != "consensus"}
    return run | {"settings": settings | {"models": models, "earlier_models": earlier}}


def with_consensus_of(folder: RunFolder, caller: Basecaller) -> Settings:
    """A run keeps the consensus that it began with, which on a GPU was none up to version 0.3.0."""
    if caller.settings.consensus is not None:
        return caller.settings
    paths = [model.consensus for model in caller.models]
    with folder.locked("start", wait=True):
        run = folder.read_description()
        assert run is not None
        if "consensus" not in run:
            folder.write_description(run := run | {"consensus": paths})
    if run["consensus"] == paths:
        return caller.settings
    if len(set(run["consensus"])) > 1:
        raise OutputError(f"{folder.path} began with each model's own consensus: add -x cpu")
    logger.info("going on with --consensus %d, with which the run began", run["consensus"][0])
    return replace(caller.settings, consensus=run["consensus"][0])
