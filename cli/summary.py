"""catcaller summary"""

import sys
from typing import Annotated

from typer import Option

from ..analysis.summary import summary_lines
from . import options
from .console import start_logging


def summary(
    calls: options.Calls = None,
    min_qscore: Annotated[float, Option(metavar="Q", help="Mark reads below it as failed.")] = 0,
    verbose: options.Verbose = 0,
    _recursive: options.Recursive = True,
) -> None:
    """Print a table of existing calls, with a row a read."""
    start_logging(verbose=verbose)
    lines = summary_lines(options.calls_or_piped(calls), min_qscore)
    sys.stdout.buffer.writelines(map(str.encode, lines))
    sys.stdout.buffer.flush()
