"""The `catcaller` command."""

import os
import sys
from typing import Annotated

# NumPy's BLAS would start a spinning thread for each core, and nothing here needs it.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import typer

from ..engine import CatcallerError, UsageError, __version__
from ..engine.support.workers import WORKER_ARGUMENT, serve
from .basecall import DORADOS_NAME, basecall
from .console import FAILED, WRONG_USAGE, logger, start_logging
from .demux import demux
from .doctor import doctor
from .dorado import refuse_if_lacking
from .evaluate import evaluate
from .export import export
from .models import models
from .options import Command
from .prepare import prepare
from .report import report
from .simulate import simulate
from .summary import summary
from .train import train

TRAINING_PACKAGES = {"torch", "tensorboard", "edlib"}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    basecall,
    demux,
    summary,
    report,
    prepare,
    train,
    export,
    evaluate,
    simulate,
    models,
    doctor,
):
    app.command(cls=Command)(command)
app.command(
    DORADOS_NAME, cls=Command, help="basecall, in Dorado's order: the model, and then the reads."
)(basecall)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"catcaller {__version__}")
        raise typer.Exit


@app.callback()
def _catcaller(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An open nanopore basecaller."""


def main() -> None:
    if sys.argv[1:] == [WORKER_ARGUMENT]:
        serve()
        return
    start_logging()
    try:
        refuse_if_lacking("".join(sys.argv[1:2]))
        app(prog_name="catcaller")
    except (CatcallerError, OSError) as error:
        logger.error("%s", error)
        # What standard output could not take would fail again, and noisily, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(WRONG_USAGE if isinstance(error, UsageError) else FAILED)
    except ModuleNotFoundError as error:
        if error.name not in TRAINING_PACKAGES:
            raise
        logger.error("this command needs %s: install CATCaller with its `train` extra", error.name)
        sys.exit(FAILED)
