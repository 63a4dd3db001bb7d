"""catcaller report"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ..engine.report.samples import multiqc_path
from ..engine.runs.manifest import report_on
from .console import logger
from .options import value


def report(
    summary: Annotated[Path, Argument(help="A sequencing summary, or a run folder.")],
    output: Annotated[Path, value("-o --output", "FILE", "The HTML page to write.")] = Path(
        "report.html"
    ),
) -> None:
    """Make a run's report, and a table for MultiQC, from its summary."""
    report_on(summary, output)
    logger.info("wrote %s and %s", output, multiqc_path(output))
