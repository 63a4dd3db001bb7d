"""All that `catcaller evaluate` does: scores sets of calls, and writes the figures and plots."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from ..engine.finish.align import load_aligner
from .call_files import read_calls
from .evaluation import Evaluation, evaluate
from .evaluation_page import write_plots


def evaluate_files(
    calls: Iterable[Path],
    reference: Path,
    *,
    reads: int = 0,
    json_file: Path | None = None,
    plots: Path | None = None,
) -> dict[str, Evaluation]:
    aligner = load_aligner(reference)
    results = {str(path): evaluate(read_calls(path), aligner, reads) for path in calls}
    if json_file:
        figures = {name: asdict(found) for name, found in results.items()}
        json_file.write_text(json.dumps(figures, indent=2) + "\n")
    if plots:
        write_plots(results, plots)
    return results
