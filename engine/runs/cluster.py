"""Runs a folder's shards as tasks of a Dask cluster that shares its file system."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Event, Lock
from typing import Any

from ..basecaller import Basecaller
from ..errors import Cancelled, CatcallerError, UsageError, first_line
from ..settings import Settings
from ..tally import Progress
from .folder import RunFolder
from .job import Counts, Hooks, Job
from .journal import replay
from .shard import run_planned_shard

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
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


def _worker_caller(settings: Settings, fingerprint: str, threads: int) -> Basecaller:
    """One for each worker process, kept from task to task and from run to run."""
    key = f"{settings} {fingerprint}"
    with _callers_lock:
        if key not in _callers:
            _callers[key] = Basecaller.from_settings(
                replace(settings, threads=settings.threads or threads)
            )
        return _callers[key]


def _shard_task(folder: RunFolder, shard: int, settings: Settings, job: Job) -> Counts:
    from distributed import get_worker

    worker, description = get_worker(), folder.read_description()
    if description is None:
        raise UsageError(f"the workers cannot see {folder.path}: they need the same file system")
    caller = _worker_caller(settings, str(description["settings"]), worker.state.nthreads)
    task = worker.state.tasks[worker.get_current_task()]
    cancel = Event()

    def stop_if_abandoned(_: Progress) -> None:
        # Dask cannot interrupt a thread; it only marks a task that nobody waits for any more.
        if task.state == "cancelled":
            cancel.set()

    run_planned_shard(
        folder, description, shard, caller, job, Hooks(stop_if_abandoned, cancel), wait=True
    )
    return replay(folder.journal(shard))[0].counts


def run_on_cluster(
    client: Any, folder: RunFolder, shards: list[int], settings: Settings, job: Job, hooks: Hooks
) -> None:
    from distributed import KilledWorker, wait

    shared_job = client.submit(lambda: job, pure=False)
    running = {
        client.submit(_shard_task, folder, shard, settings, shared_job, pure=False)
        for shard in shards
    }
    logger.info("%d shards are with the scheduler at %s", len(shards), client.scheduler.address)
    done = Counts()
    try:
        while running:
            if hooks.cancel and hooks.cancel.is_set():
                raise Cancelled("stopped on request")
            with suppress(TimeoutError):
                wait(running, POLL_SECONDS, "FIRST_COMPLETED")
            for task in [task for task in running if task.done()]:
                running.remove(task)
                done += task.result()
            if hooks.on_progress:
                fraction = 1 - len(running) / len(shards)
                hooks.on_progress(
                    Progress(done.called_reads, done.bases, done.samples, 0, fraction)
                )
    except (KilledWorker, CancelledError) as error:
        raise CatcallerError(f"the cluster gave up on a shard: {first_line(error)}") from error
    finally:
        for task in running:
            task.release()
