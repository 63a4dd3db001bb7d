"""catcaller report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..engine import Manifest
from ..engine.report import write_report
from ..engine.runs.folder import RunFolder
from .console import logger


def report(
    summary: Annotated[Path, Argument(help="A sequencing summary, or a run folder.")],
    output: Annotated[Path, Option("-o", "--output", help="The HTML page to write.")] = Path(
        "report.html"
    ),
) -> None:
    """Make a run's report from its summary."""
    run = RunFolder(summary if summary.is_dir() else summary.parent)
    summary = run.summary if summary.is_dir() else summary
    is_ours = summary == run.summary and run.manifest.exists() and run.description.exists()
    write_report(summary, output, Manifest.load(run.manifest).skipped if is_ours else ())
    logger.info("wrote %s", output)
