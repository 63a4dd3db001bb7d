"""catcaller evaluate"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..analysis import evaluation
from ..analysis.call_files import read_calls
from ..analysis.evaluation_page import HEADER, table_rows, write_plots
from ..engine.finish.align import load_aligner
from .console import print_table


def evaluate(
    calls: Annotated[
        list[Path],
        Argument(help="Call sets to compare: FASTA, FASTQ, SAM or BAM files, or run folders."),
    ],
    reference: Annotated[Path, Option(help="The true sequence, as FASTA.")],
    reads: Annotated[
        int, Option(min=0, help="How many reads went in; those without a call score 0.")
    ] = 0,
    json_file: Annotated[
        Path | None, Option("--json", help="Write all figures to this file.")
    ] = None,
    plots: Annotated[Path | None, Option(help="Write plots to this HTML page.")] = None,
) -> None:
    """Measure the accuracy of calls against a reference."""
    aligner = load_aligner(reference)
    results = {str(path): evaluation.evaluate(read_calls(path), aligner, reads) for path in calls}
    print_table(HEADER, table_rows(results))
    if json_file:
        json_file.write_text(
            json.dumps({name: vars(found) for name, found in results.items()}, indent=2) + "\n"
        )
    if plots:
        write_plots(results, plots)
