"""Options that several commands take."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option
from typer.core import TyperCommand

from ..engine import UsageError
from .dorado import refuse_if_lacking

OUTPUT, BARCODES = "Output", "Barcodes and trimming"


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return Option(name, help=text, rich_help_panel=panel)


def value(names: str, metavar: str, text: str, panel: str | None = None, **more: Any) -> Any:
    """An option whose value has a short name, which leaves room for its help at 80 columns."""
    return Option(*names.split(), metavar=metavar, help=text, rich_help_panel=panel, **more)


Inputs = Annotated[
    list[Path], Argument(help="POD5, FAST5 or SLOW5/BLOW5 files, and folders to search.")
]
Calls = Annotated[
    list[Path] | None,
    Argument(
        help="BAM, SAM, CRAM, FASTQ or FASTA files, and folders to search. "
        "With none, BAM or SAM comes from standard input.",
        show_default=False,
    ),
]
Recursive = Annotated[bool, Option("-r", "--recursive", hidden=True)]
"""Folders are always searched at any depth."""
Verbose = Annotated[
    int,
    Option("-v", "--verbose", count=True, metavar="", help="Log more.", show_default=False),
]
Threads = Annotated[int, value("-t --threads", "N", "CPU cores to use in all; 0 is all there are.")]
ReadIds = Annotated[Path | None, value("-l --read-ids", "FILE", "Take only the reads listed here.")]
MaxReads = Annotated[
    int, value("-n --max-reads", "N", "Stop after this many reads; 0 is no limit.")
]
Compress = Annotated[bool, flag("--compress", "Gzip FASTQ and FASTA.", OUTPUT)]
EmitSummary = Annotated[bool, flag("--emit-summary", "Also write sequencing_summary.txt.", OUTPUT)]
Kit = Annotated[
    str | None, value("--kit-name", "KIT", "A barcode kit, or several with commas.", BARCODES)
]
Arrangement = Annotated[
    Path | None, value("--barcode-arrangement", "FILE", "A custom kit, in TOML.", BARCODES)
]
BarcodeSequences = Annotated[
    Path | None, value("--barcode-sequences", "FILE", "Its barcodes, in FASTA.", BARCODES)
]
BothEnds = Annotated[
    bool, flag("--barcode-both-ends", "Require the barcode at both ends.", BARCODES)
]
SampleSheet = Annotated[
    Path | None,
    value("--sample-sheet", "FILE", "MinKNOW's sheet of kit, barcodes and aliases.", BARCODES),
]
NoTrim = Annotated[bool, flag("--no-trim", "Keep adapters and barcodes.", BARCODES)]


def calls_or_piped(calls: list[Path] | None) -> list[Path]:
    if not calls and sys.stdin.isatty():
        raise UsageError("name the files of calls, or pipe BAM or SAM in")
    return calls or [Path("-")]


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
    """Refuses what the parser would pass in silence: a second value for an option, which would
    replace the first, and an empty name, which would become the working folder."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {name for parameter in self.params for name in parameter.opts}
        for word in (word.partition("=")[0] for word in args if word.startswith("-")):
            if word not in known:
                refuse_if_lacking(word)
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        for parameter, times in Counter(order).items():
            repeats = (getattr(parameter, key, False) for key in ("multiple", "is_flag", "count"))
            if times > 1 and not any(repeats):
                raise UsageError(f"give {' or '.join(parameter.opts)} only once")
        if any("" in given for given in values.values() if isinstance(given, tuple)):
            raise UsageError("an input's name is empty")
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for parameter in self.get_params(ctx):
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""  # Or it would be shown as if it took a value.
        super().format_help(ctx, formatter)
