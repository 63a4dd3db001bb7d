"""Evaluations side by side, as tables and as a page of plots."""

from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

from ..engine.report.page import chart, label, table, write_page
from .consensus import LONG_RUN, MIN_DEPTH, Consensus
from .evaluation import LONGEST_HOMOPOLYMER, Evaluation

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
HOMOPOLYMER_HEADER = ["calls", "length", "runs", "called short", "called long", "mean bias"]
CONSENSUS_TITLE = f"Consensus errors in 100 kb, where {MIN_DEPTH} reads or more vote"
MIN_COLUMNS = 200
"""A quality with fewer alignment columns has too noisy an error rate to plot."""


def _summary_rows(results: dict[str, Evaluation]) -> list[list[str]]:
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


def _homopolymer_rows(results: dict[str, Evaluation]) -> list[list[str]]:
    return [
        [
            name,
            f"{row['length']}" + "+" * (row["length"] == LONGEST_HOMOPOLYMER),
            f"{row['runs']:,}",
            f"{row['short']:.1f}%",
            f"{row['long']:.1f}%",
            f"{row['bias']:+.2f}",
        ]
        for name, found in results.items()
        for row in found.by_homopolymer
        if row["length"] >= LONG_RUN
    ]


def _consensus_rows(results: dict[str, Evaluation]) -> list[list[str]]:
    return [
        [name, *(f"{value:,.0f}" for value in astuple(found.consensus))]
        for name, found in results.items()
        if found.consensus
    ]


def tables(results: dict[str, Evaluation]) -> list[tuple[str, list[str], list[list[str]]]]:
    """The title, header and rows of each table that has any."""
    kinds = [field.name.replace("_", " ") for field in fields(Consensus)]
    every = [
        ("Summary", HEADER, _summary_rows(results)),
        ("Homopolymers", HOMOPOLYMER_HEADER, _homopolymer_rows(results)),
        (CONSENSUS_TITLE, ["calls", *kinds], _consensus_rows(results)),
    ]
    return [each for each in every if each[2]]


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
        *(table(*each) for each in tables(results)),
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
