"""A whole run into a folder, as one call."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from threading import Event
from types import NoneType
from typing import Any

from ..basecaller import Basecaller
from ..errors import UsageError
from ..models.catalogue import SHIPPED, find_models
from ..pipeline.tally import Progress
from ..readers import PathLike, find_parts
from ..readers.discovery import as_paths, find_files, refuse_models
from ..settings import Settings
from ..support.arguments import check_callbacks, check_type, wrong_type
from .cluster import connect, run_on_cluster
from .description import describe, with_consensus_of
from .ending import end_run
from .folder import RunFolder
from .job import Hooks, Job, output_errors
from .manifest import Manifest
from .plan import MAX_SHARDS, shards_for_cluster
from .shard import is_finished, run_planned_shard
from .watch import Watcher


def _with_absolute_paths(settings: Settings) -> Settings:
    """For workers, which have working folders of their own."""
    names = ("kit", "barcode_sequences", "sample_sheet", "reference", "bed_file")
    files = {name: getattr(settings, name) for name in names}
    changes: dict[str, Any] = {
        name: Path(path).resolve() for name, path in files.items() if path and Path(path).is_file()
    }
    models = [
        each.name if each.path.is_relative_to(SHIPPED) else each.path
        for each in find_models(settings.model)
    ]
    return replace(
        settings, **changes, model=",".join(map(str, models)) if models[1:] else models[0]
    )


def _check_way_of_running(
    job: Job, watch: bool, idle_seconds: float, shard: tuple[int, int] | None, scheduler: str | None
) -> None:
    check_type("watch", watch, bool)
    check_type("idle_seconds", idle_seconds, Real)
    check_type("shard", shard, tuple, list, NoneType)
    check_type("scheduler", scheduler, str, NoneType)
    if shard is not None and not (
        len(shard) == 2
        and all(isinstance(number, Integral) for number in shard)
        and 1 <= shard[0] <= shard[1] <= MAX_SHARDS
    ):
        raise UsageError(f"a shard is I/N, with I from 1 to N and N at most {MAX_SHARDS}")
    if scheduler == "":
        raise UsageError("the scheduler's address is empty")
    if sum(map(bool, (watch, shard, scheduler))) > 1 or (job.max_reads and (shard or scheduler)):
        raise UsageError(
            "a shard or a scheduler cannot go with the other, with watching, or with a read limit"
        )
    if not idle_seconds >= 0 or (idle_seconds and not watch):
        raise UsageError("an idle time needs watching, and cannot be negative")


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
    check_type("output", output, str, os.PathLike)
    check_type("caller", caller, Basecaller, Settings, NoneType)
    check_type("job", job, Job, NoneType)
    check_callbacks(on_progress=on_progress)
    if cancel is not None and not hasattr(cancel, "is_set"):
        raise wrong_type("cancel", cancel, "a threading.Event")
    if output == "":
        raise UsageError("the run folder's name is empty")
    job = job or Job()
    settings = caller.settings if isinstance(caller, Basecaller) else caller or Settings()
    job.check(settings)
    _check_way_of_running(job, watch, idle_seconds, shard, scheduler)
    paths = [Path(os.path.abspath(path)) for path in as_paths(inputs)]  # noqa: PTH100  (links keep their names)
    if watch:
        refuse_models(paths)
    parts = find_files(paths) if watch else find_parts(paths)
    folder = RunFolder(Path(output).resolve())
    with ExitStack() as stack:
        client, local = None, None
        shards = int(shard[1]) if shard else 1
        if scheduler:
            client = stack.enter_context(connect(scheduler))
            shards = shards_for_cluster(parts, len(client.nthreads()))
        elif isinstance(caller, Basecaller):
            local = caller
        else:
            local = stack.enter_context(Basecaller.from_settings(settings))
        hooks = stack.enter_context(output_errors(folder.path, Hooks(on_progress, cancel)))
        folder.create()
        stack.enter_context(folder.locked("run", shared=bool(shard) and shards > 1))
        run = describe(folder, paths, parts, settings, job, shards, fixed=bool(shard or watch))
        numbers = [int(shard[0])] if shard else range(1, run["shards"] + 1)
        left = [
            number for number in numbers if run["shards"] > 1 and not is_finished(folder, number)
        ]
        if local is None:
            settings = _with_absolute_paths(settings)
            manifest = run_on_cluster(client, folder, left, settings, job, hooks)
        else:
            if (settings := with_consensus_of(folder, local)) is not local.settings:
                local = stack.enter_context(Basecaller.from_settings(settings))
            for number in left:
                run_planned_shard(folder, run, number, local, job, hooks)
            watcher = Watcher(paths, idle_seconds, cancel) if watch else None
            manifest = end_run(folder, run, local, job, hooks, watcher)
    if manifest:
        job.warn_of_missing(manifest.counts)
    return manifest
