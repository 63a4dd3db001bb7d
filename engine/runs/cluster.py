"""Runs a folder's shards as tasks of a Dask cluster that shares its file system."""

import logging
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from dataclasses import replace
from threading import Event, Lock
from typing import Any

from ..basecaller import Basecaller
from ..errors import CatcallerError, UsageError, first_line
from ..pipeline.tally import Progress
from ..readers import log_skipped
from ..settings import Settings
from .description import with_consensus_of
from .ending import end_run
from .folder import RunFolder
from .job import Hooks, Job, output_errors
from .journal import Attempt, replay
from .manifest import Manifest
from .shard import run_planned_shard

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2
_callers: dict[str, Basecaller] = {}
_callers_lock = Lock()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("a scheduler needs Dask: install the `cluster` extra") from error
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CatcallerError(
            f"cannot reach the scheduler at {address}: {first_line(error)}"
        ) from error
    with client:
        yield client


def _worker_caller(settings: Settings, fingerprint: str) -> Basecaller:
    """One for each worker process, kept from task to task and from run to run."""
    key = f"{settings} {fingerprint}"
    with _callers_lock:
        if key not in _callers:
            _callers[key] = Basecaller.from_settings(settings)
        return _callers[key]


def _task(
    folder: RunFolder, shard: int | None, settings: Settings, job: Job
) -> Manifest | list[Attempt] | None:
    """A shard, or without one the run's end."""
    from distributed import get_worker

    worker, description = get_worker(), folder.read_description()
    needed = map(folder.absolute, description["inputs"]) if description else []
    unseen = next((path for path in needed if not path.exists()), None)
    if description is None or unseen:
        raise UsageError(
            f"the workers cannot see {unseen or folder.path}: they need the same file system"
        )
    task = worker.state.tasks[worker.get_current_task()]
    cancel = Event()

    def stop_if_abandoned(_: Progress) -> None:
        # Dask cannot interrupt a thread; it only marks a task that nobody waits for any more.
        if task.state == "cancelled":
            cancel.set()

    with output_errors(folder.path, Hooks(stop_if_abandoned, cancel)) as hooks:
        settings = replace(settings, threads=settings.threads or worker.state.nthreads)
        caller = _worker_caller(settings, str(description["settings"]))
        caller = _worker_caller(with_consensus_of(folder, caller), str(description["settings"]))
        if shard is None:
            return end_run(folder, description, caller, job, hooks)
        run_planned_shard(folder, description, shard, caller, job, hooks, wait=True)
    return list(replay(folder.journal(shard))[0].attempts.values())


def _as_done(tasks: list[Any], hooks: Hooks) -> Generator[Any]:
    """Each task as it ends, and None in between."""
    from distributed import KilledWorker

    running = set(tasks)
    try:
        while running:
            hooks.stop_if_asked()
            time.sleep(POLL_SECONDS)
            for task in [task for task in running if task.done()]:
                running.remove(task)
                task.result()
                yield task
            yield None
    except (KilledWorker, CancelledError) as error:
        raise CatcallerError(f"the cluster gave up on a shard: {first_line(error)}") from error
    finally:
        for task in running:
            task.release()


def run_on_cluster(
    client: Any, folder: RunFolder, shards: list[int], settings: Settings, job: Job, hooks: Hooks
) -> Manifest | None:
    shared_job = client.submit(lambda: job, pure=False)

    def submit(shard: int | None) -> Any:
        return client.submit(_task, folder, shard, settings, shared_job, pure=False)

    tasks = list(map(submit, shards))
    logger.info("%d shards are with the scheduler at %s", len(shards), client.scheduler.address)
    if not client.nthreads():
        logger.info("it has no workers yet")
    done = reads = bases = samples = 0
    with closing(_as_done(tasks, hooks)) as ended:
        for task in ended:
            if task is not None:
                done += 1
                for attempt in task.result():
                    reads, bases = reads + attempt.reads, bases + attempt.bases
                    samples += attempt.samples
            elif hooks.on_progress:
                hooks.on_progress(Progress(reads, bases, samples, 0, done / len(tasks)))
    (last,) = filter(None, _as_done([submit(None)], hooks))
    manifest = last.result()
    for skipped in manifest.skipped if manifest else ():
        log_skipped(skipped)
    return manifest
