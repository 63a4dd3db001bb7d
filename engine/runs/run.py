"""A whole run into a folder, as one call."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from ..basecaller import Basecaller
from ..errors import OutputError, UsageError
from ..model import find_models, shipped_models
from ..readers import Part, PathLike, find_parts
from ..readers.discovery import as_paths, find_files
from ..reads import Skipped
from ..settings import Settings
from ..tally import Progress
from .cluster import connect, run_on_cluster
from .folder import RunFolder, fingerprint
from .job import Hooks, Job, output_errors
from .journal import replay
from .manifest import Manifest, finish_run
from .plan import MAX_SHARDS, listing, shards_for_cluster
from .shard import ShardWriter, run_planned_shard
from .watch import watch as watch_rounds


def _describe(
    folder: RunFolder,
    inputs: list[Path],
    parts: list[Part | Skipped],
    settings: Settings,
    job: Job,
    shards: int,
) -> dict[str, Any]:
    """Record what a new run is, or check that this is the run that the folder holds."""
    wanted = {
        "command": job.command,
        "inputs": list(map(str, inputs)),
        "settings": fingerprint(settings, job),
        "shards": shards,
    }
    with folder.locked("start", wait=True):
        stored = folder.read_description()
        if stored:
            # A setting that is newer than the folder has None as its default.
            began = stored["settings"]
            differing = [key for key, now in wanted["settings"].items() if began.get(key) != now]
            differing += ["inputs"] * (not set(stored["inputs"]) <= set(wanted["inputs"]))
            if stored["shards"] > 1 and stored["files"] != listing(parts):
                differing.append("input files, which cannot change once they are dealt to shards")
            if differing:
                raise OutputError(
                    f"{folder.path} holds a run with other settings ({', '.join(differing)}): "
                    "repeat its command, or choose a new folder"
                )
            wanted |= {"shards": stored["shards"], "command": stored["command"]}
        wanted["files"] = listing(parts) if wanted["shards"] > 1 else []
        if not stored or stored["inputs"] != wanted["inputs"]:
            folder.write_description(**wanted)
    return wanted


def _with_models_of(folder: RunFolder, settings: Settings) -> Settings:
    """A run that began with a tier goes on with the models that the tier had then."""
    stored = folder.read_description()
    began = list(stored["settings"]["models"]) if stored else []
    tier = {model.name for model in shipped_models() if model.tier == settings.model}
    current = [model.name for model in find_models(settings.model)]
    if began and began != current and tier.issuperset(began):
        return replace(settings, model=",".join(began))
    return settings


def _with_absolute_paths(settings: Settings) -> Settings:
    """For workers, which have working folders of their own."""
    names = ("kit", "barcode_sequences", "sample_sheet", "reference")
    files = {name: getattr(settings, name) for name in names}
    changes: dict[str, Any] = {
        name: Path(path).resolve() for name, path in files.items() if path and Path(path).is_file()
    }
    (model, *others) = find_models(settings.model)
    return replace(settings, **changes, model=settings.model if others else model.path)


def basecall_run(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    caller: Basecaller | Settings | None = None,
    job: Job | None = None,
    *,
    watch: bool = False,
    idle_seconds: float = 0.0,
    shard: tuple[int, int] | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    cancel: Event | None = None,
) -> Manifest | None:
    """Call `inputs` into the folder `output`, going on from wherever an earlier attempt stopped.

    `caller` is a warm `Basecaller`, or the settings for a new one. The result is None only for
    a `shard` (number, of how many) that finishes while others have not.
    """
    job, hooks = job or Job(), Hooks(on_progress, cancel)
    settings = caller.settings if isinstance(caller, Basecaller) else caller or Settings()
    job.check(settings)
    if sum(map(bool, (watch, shard, scheduler))) > 1 or (job.max_reads and (shard or scheduler)):
        raise UsageError(
            "a shard or a scheduler cannot go with the other, with watching, or with a read limit"
        )
    if shard and not 1 <= shard[0] <= shard[1] <= MAX_SHARDS:
        raise UsageError(f"a shard is I/N, with I from 1 to N and N at most {MAX_SHARDS}")
    paths = [Path(os.path.abspath(path)) for path in as_paths(inputs)]  # noqa: PTH100  (links keep their names)
    parts = find_files(paths) if watch else find_parts(paths)
    folder = RunFolder(Path(output).resolve())
    asked, settings = settings, _with_models_of(folder, settings)
    with ExitStack() as stack:
        client, local = None, None
        shards = shard[1] if shard else 1
        if scheduler:
            client = stack.enter_context(connect(scheduler))
            shards = shards_for_cluster(parts, len(client.nthreads()))
        elif isinstance(caller, Basecaller) and settings is asked:
            local = caller
        else:
            local = stack.enter_context(Basecaller.from_settings(settings))
        stack.enter_context(output_errors(folder.path))
        folder.create()
        stack.enter_context(folder.locked("run", shared=shard is not None))
        description = _describe(folder, paths, parts, settings, job, shards)
        if (shard or watch) and description["shards"] != shards:
            raise OutputError(
                f"{folder.path} holds a run of {description['shards']} shards, not {shards}"
            )
        numbers = [shard[0]] if shard else range(1, description["shards"] + 1)
        if description["shards"] == 1:
            if local is None:
                raise OutputError(
                    f"{folder.path} holds a run without shards: finish it without a scheduler"
                )
            with folder.locked("shard-1"):
                rounds = watch_rounds(paths, idle_seconds, cancel) if watch else [parts]
                ShardWriter(folder, 1, local, job).run(rounds, hooks)
        elif left := [
            number for number in numbers if not replay(folder.journal(number))[0].finished
        ]:
            if local is None:
                run_on_cluster(client, folder, left, _with_absolute_paths(settings), job, hooks)
            else:
                for number in left:
                    run_planned_shard(folder, description, number, local, job, hooks)
        return finish_run(folder, description)
