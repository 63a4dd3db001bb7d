"""Evaluations side by side, as a table and as a page of plots."""

from pathlib import Path
from typing import Any

from ..engine.report.page import chart, label, table, write_page
from .evaluation import Evaluation

HEADER = [
    "calls",
    "reads",
    "aligned",
    "median identity",
    "error rate",
    "mismatches",
    "insertions",
    "deletions",
    "qscore - real",
]
MIN_COLUMNS = 200
"""A quality with fewer alignment columns has too noisy an error rate to plot."""


def table_rows(results: dict[str, Evaluation]) -> list[list[str]]:
    return [
        [
            name,
            str(found.reads),
            str(found.aligned_reads),
            *(
                f"{rate:.2f}%"
                for rate in (
                    found.median_identity,
                    found.error_rate,
                    found.mismatches,
                    found.insertions,
                    found.deletions,
                )
            ),
            "-" if found.qscore_offset is None else f"{found.qscore_offset:+.2f}",
        ]
        for name, found in results.items()
    ]


def write_plots(results: dict[str, Evaluation], path: Path) -> None:
    def lines(rows_of: str, x: str, y: str) -> list[dict[str, Any]]:
        traces = []
        for name, found in results.items():
            rows = [
                row
                for row in getattr(found, rows_of)
                if row.get("columns", MIN_COLUMNS) >= MIN_COLUMNS
            ]
            points = {"x": [row[x] for row in rows], "y": [row[y] for row in rows]}
            traces.append({"name": label(name), "mode": "lines+markers", **points})
        return traces

    histograms = [
        {
            "name": label(name),
            "y": found.identity_histogram,
            "x0": 0.5,
            "mode": "lines",
            "line": {"shape": "hvh"},
        }
        for name, found in results.items()
    ]
    ideal = {
        "name": "ideal",
        "x": [0, 30],
        "y": [0, 30],
        "mode": "lines",
        "line": {"dash": "dot", "color": "grey"},
    }
    legend = {"orientation": "h", "y": -0.25}
    sections = [
        table("Summary", HEADER, table_rows(results)),
        chart("Identity", "Identity (%)", "Reads", histograms, legend=legend),
        chart(
            "By read length",
            "Bases, at least",
            "Median identity (%)",
            lines("by_length", "from", "median_identity"),
            legend=legend,
        ),
        chart(
            "By homopolymer length",
            "Bases in the run",
            "Runs correct (%)",
            lines("by_homopolymer", "length", "correct"),
            legend=legend,
        ),
        chart(
            "Quality",
            "Predicted",
            "Real",
            [*lines("by_quality", "predicted", "real"), ideal],
            legend=legend,
        ),
    ]
    write_page(path, "CATCaller evaluation", sections)
