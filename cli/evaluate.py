"""catcaller evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .console import print_table


def evaluate(
    calls: Annotated[
        list[Path],
        Argument(help="Call sets to compare: FASTA, FASTQ, SAM or BAM files, or run folders."),
    ],
    reference: Annotated[Path, Option(metavar="FILE", help="The true sequence, as FASTA.")],
    reads: Annotated[
        int,
        Option(min=0, metavar="N", help="How many reads went in; those without a call score 0."),
    ] = 0,
    json_file: Annotated[
        Path | None, Option("--json", metavar="FILE", help="Write all figures to this file.")
    ] = None,
    plots: Annotated[
        Path | None, Option(metavar="FILE", help="Write plots to this HTML page.")
    ] = None,
) -> None:
    """Measure the accuracy of calls against a reference."""
    from ..analysis.evaluate import evaluate_files
    from ..analysis.evaluation_page import tables

    results = evaluate_files(calls, reference, reads=reads, json_file=json_file, plots=plots)
    for number, (title, header, rows) in enumerate(tables(results)):
        if number:
            print(f"\n{title}")
        print_table(header, rows)
