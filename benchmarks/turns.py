"""Times jobs in short turns, so that a machine whose speed drifts is the same to all of them."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from multiprocessing.connection import Connection
from typing import Any

Timed = Callable[[], AbstractContextManager[Any]]
"""Makes ready, and gives a context. Entering it is timed, and leaving it is not."""


def _serve(job: Timed, parent: Connection) -> None:
    os.setpgrp()  # Its own children then stop and go with it.
    work = job()
    parent.send(None)
    parent.recv()
    with work as result:
        parent.send(None)
    parent.send(result)


def in_turns(jobs: list[tuple[Timed, float]]) -> list[tuple[float, Any]]:
    """Each job comes with the seconds of its turn. Gives each one's seconds, and its result."""
    forking, running, seconds, results = multiprocessing.get_context("fork"), {}, {}, {}
    for number, (job, turn) in enumerate(jobs):
        ours, theirs = forking.Pipe()
        (process := forking.Process(target=_serve, args=(job, theirs))).start()
        theirs.close()
        ours.recv()
        assert process.pid
        os.killpg(process.pid, signal.SIGSTOP)
        ours.send(None)
        running[number], seconds[number] = (process, ours, turn), 0.0
    while running:
        for number, (process, connection, turn) in list(running.items()):
            began = time.perf_counter()
            os.killpg(process.pid, signal.SIGCONT)
            is_done = connection.poll(turn)
            seconds[number] += time.perf_counter() - began
            if is_done:
                connection.recv()
                results[number] = connection.recv()
                process.join()
                del running[number]
            else:
                os.killpg(process.pid, signal.SIGSTOP)
    return [(seconds[number], results[number]) for number in range(len(jobs))]
