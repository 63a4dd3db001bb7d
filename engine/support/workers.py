"""Child processes that run methods of one object, of which each has its own copy.

Python's own pools will not do. They import the host's main script again, cannot pass shared
memory, and lose every task when one process crashes.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Lock
from typing import Any, Self, TypeVar

from ..errors import Cancelled, InputError, UsageError
from .channel import receive, send

WORKER_ARGUMENT = "--serve-tasks"
"""Makes a frozen bundle, which has no `python -c`, act as a worker."""

KEPT_BYTES = 32 << 20

Result = TypeVar("Result")


class WorkerLost(Exception):
    """Its message is "crashed" or "hung"."""


class _Worker:
    def __init__(self) -> None:
        code = ["-P", "-c", f"from {__name__} import serve; serve()"]
        self.connection, theirs = socket.socketpair()
        self.is_ready = False
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, *([WORKER_ARGUMENT] if getattr(sys, "frozen", False) else code)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={
                    **os.environ,
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "OPENBLAS_NUM_THREADS": "1",
                    # Mapped pages of a huge file would count as this job's memory.
                    "POD5_DISABLE_MMAP_OPEN": "1",
                    # Or glibc would give a batch's memory back, and fault it in for the next.
                    "MALLOC_MMAP_THRESHOLD_": str(KEPT_BYTES // 2),
                    "MALLOC_TRIM_THRESHOLD_": str(KEPT_BYTES),
                },
            )

    def ask(self, message: object, patience: float | None) -> Any:
        try:
            self.connection.settimeout(patience)
            send(self.connection, message)
            while (answer := receive(self.connection)) is ...:
                pass
            return answer
        except TimeoutError:
            raise WorkerLost("hung") from None
        except (EOFError, ConnectionError):
            raise WorkerLost("crashed") from None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Workers:
    """Up to `count` processes. One starts at once, and the others when there is work for them."""

    def __init__(self, resident: object, count: int) -> None:
        self.count, self._resident, self._owner = count, resident, os.getpid()
        self._threads = ThreadPoolExecutor(count, "catcaller-worker", wait_turn)
        self._lock, self._closed = Lock(), False
        self._idle = [_Worker()]
        self._all = set(self._idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def submit(
        self, method: Callable[..., Result], *arguments: object, patience: float | None = None
    ) -> Future[Result]:
        """Fails with `WorkerLost` if the process dies, or gives no sign for `patience` seconds."""
        self.check_owner()
        return self._threads.submit(self._call, (method, arguments), patience)

    def warm(self) -> None:
        """Has the first two load their object now, while their first tasks are still being read."""
        for _ in range(min(self.count, 2)):
            self.submit(bool)

    def check_owner(self) -> None:
        if os.getpid() != self._owner:  # It would take answers that the parent is waiting for.
            raise UsageError("reading that began before a fork cannot go on in the child")

    def _call(self, task: object, patience: float | None) -> Any:
        with self._lock:
            if self._closed:
                raise Cancelled("the workers are closed")
            self._all.add(worker := self._idle.pop() if self._idle else _Worker())
        try:
            if not worker.is_ready:
                try:
                    worker.is_ready = worker.ask(self._resident, None)
                except WorkerLost:
                    message = f"a worker process cannot start under {sys.executable}"
                    raise InputError(message) from None
            result, error = worker.ask(task, patience)
        except BaseException:
            worker.stop()
            with self._lock:
                self._all.remove(worker)
            worker.connection.close()
            raise
        self._idle.append(worker)
        if error:
            raise error
        return result

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        with self._lock:
            self._closed = True
            workers = list(self._all)
        for worker in workers:
            worker.stop()
        # The garbage collector may call this on one of those threads, which cannot wait for itself.
        with suppress(RuntimeError):
            self._threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.connection.close()


_parent: socket.socket | None = None
_last_sign = 0.0


def keep_alive() -> None:
    """Called in a worker, so that long work is not taken for a hang."""
    global _last_sign
    if _parent and time.monotonic() - _last_sign > 1:
        _last_sign = time.monotonic()
        send(_parent, ...)


def wait_turn() -> None:
    """Linux will then not let this thread, on waking, take the core from the one that woke it:
    that one still holds the GIL, or has a GPU to feed. Its share of the time is no less."""
    with suppress(OSError, AttributeError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def serve() -> None:
    global _parent
    wait_turn()
    # The parent decides when to stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _parent = socket.socket(fileno=0)
    _parent.settimeout(None)
    gc.set_threshold(50_000)  # A batch is many objects, which all go when it does.
    resident = receive(_parent)
    send(_parent, True)
    with suppress(EOFError):
        while True:
            send(_parent, _run(resident, *receive(_parent)))


def _run(resident: object, method: Callable[..., object], arguments: tuple[object]) -> object:
    try:
        return method(resident, *arguments), None
    except Exception as error:
        return None, error
