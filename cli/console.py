"""Logs and progress on standard error, as text or as JSON lines."""

import json
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

FAILED, WRONG_USAGE, SKIPPED_INPUT = 1, 2, 3

logger = logging.getLogger("catcaller")


def emit_event(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    as_json = False

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), record.getMessage()
        if self.as_json:
            emit_event("log", level=level, message=message)
            return
        # A file's name may hold a line break, or an escape code for the terminal.
        text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
        print(text if level == "info" else f"{level}: {text}", file=sys.stderr, flush=True)


_handler = _Handler()


def start_logging(as_json: bool = False, verbose: int = 0) -> None:
    _handler.as_json = as_json
    logger.addHandler(_handler)
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.propagate = False


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Callable[[float | None, str], None]]:
    """Gives a function of the fraction done and a caption. It draws only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda fraction, caption: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda fraction, caption: bar.update(
            task,
            total=None if fraction is None else 1,
            completed=fraction or 0,
            description=caption,
        )


@contextmanager
def stop_on_signals() -> Iterator[Event]:
    """The first SIGINT or SIGTERM sets the event. A second one kills."""
    stop, numbers = Event(), (signal.SIGINT, signal.SIGTERM)

    def handle(number: int, frame: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
        # The interrupted code may hold the event's lock, so another thread must set it.
        Thread(target=stop.set).start()

    previous = [signal.signal(number, handle) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
