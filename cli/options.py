"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
