"""catcaller demux"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..analysis.demux import demultiplex
from ..engine import Settings, UsageError
from ..engine.finish import Finisher
from . import options
from .console import print_table


def demux(
    calls: Annotated[
        list[Path], Argument(help="Unaligned BAM, SAM, FASTQ or FASTA files, and folders of them.")
    ],
    output: Annotated[
        Path, Option("-o", "--output-dir", help="The folder to make, with a file a barcode.")
    ],
    kit: options.Kit = None,
    barcode_sequences: options.BarcodeSequences = None,
    both_ends: options.BothEnds = False,
    sample_sheet: options.SampleSheet = None,
    no_trim: options.NoTrim = False,
) -> None:
    """Sort existing calls by barcode."""
    if kit is None:
        raise UsageError("name the barcode kit with --kit-name")
    settings = Settings(
        kit=kit,
        barcode_sequences=barcode_sequences,
        barcode_both_ends=both_ends,
        sample_sheet=sample_sheet,
        trim=not no_trim,
    )
    counts = demultiplex(calls, Finisher(settings), output)
    print_table(
        ["barcode", "reads"], [[name, str(count)] for name, count in sorted(counts.items())]
    )
