"""Options that several commands take."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperCommand

from ..engine import UsageError

BARCODES = "Barcodes and trimming"

Inputs = Annotated[
    list[Path], Argument(help="POD5, FAST5 or SLOW5/BLOW5 files, and folders to search.")
]
Threads = Annotated[
    int, Option("-t", "--threads", help="CPU cores to use in all; 0 is all there are.")
]
Kit = Annotated[
    str | None,
    Option(
        "--kit-name",
        "--barcode-arrangement",
        help="A barcode kit's name, or a custom kit's TOML file.",
        rich_help_panel=BARCODES,
    ),
]
BarcodeSequences = Annotated[
    Path | None, Option(help="A FASTA file of a custom kit's barcodes.", rich_help_panel=BARCODES)
]
BothEnds = Annotated[
    bool,
    Option(
        "--barcode-both-ends", help="Require the barcode at both ends.", rich_help_panel=BARCODES
    ),
]
SampleSheet = Annotated[
    Path | None,
    Option(
        help="A MinKNOW sample sheet: aliases, and which barcodes to report.",
        rich_help_panel=BARCODES,
    ),
]
NoTrim = Annotated[
    bool, Option("--no-trim", help="Keep adapters and barcodes.", rich_help_panel=BARCODES)
]


def given(context: Context, *names: str) -> list[str]:
    """Which of these parameters are on the command line, by their flags."""
    return [
        max(parameter.opts, key=len)
        for parameter in context.command.params
        if parameter.name in names
        and (source := context.get_parameter_source(parameter.name))
        and source.name == "COMMANDLINE"
    ]


def refuse_unused(context: Context, case: str, *names: str) -> None:
    if flags := given(context, *names):
        raise UsageError(f"{' and '.join(flags)} would have no effect {case}")


class Command(TyperCommand):
    """Refuses a second value for an option that takes one, which would replace the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if times > 1 and not (parameter.multiple or getattr(parameter, "is_flag", False)):
                raise UsageError(f"give {' or '.join(parameter.opts)} only once")
        return super().parse_args(ctx, args)
