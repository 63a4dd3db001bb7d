"""A run's report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..calls import Barcode
from ..reads import RunInfo, Skipped
from ..writers.text import file_name
from .flow_cells import channel_layout
from .page import chart, facts, label, table, write_page
from .samples import COLUMNS, NOTE, Sample, multiqc_path, samples_of, write_multiqc
from .statistics import Statistics, read_summary, sorted_arrays, weighted_median

MAX_SKIPPED_ROWS = 200
MAX_POINTS = 600
MAX_NAMES = 12
_RUN_FACTS = {
    "run_id": "Run",
    "experiment_id": "Experiment",
    "sample_id": "Sample",
    "flow_cell_id": "Flow cell",
    "flow_cell": "Flow cell type",
    "device_id": "Position",
    "kit": "Sequencing kit",
}


@dataclass(frozen=True)
class About:
    """What a run knows, and its summary does not say."""

    runs: Sequence[dict[str, str]] = ()
    """Each from `run_facts`."""
    version: str = ""
    kit: str = ""
    min_qscore: float | None = None
    expected: Sequence[Barcode] = ()
    skipped: Sequence[Skipped] = ()

    def values(self, key: str, found: Statistics) -> list[str]:
        stated = {run.get(key, "") for run in self.runs} - {""}
        return sorted(stated or found.names.get(key, set()) - {"", "unknown"})


def run_facts(run: RunInfo, model: str) -> dict[str, str]:
    return {key: getattr(run, key) for key in _RUN_FACTS} | {"model": model}


def _heading(found: Statistics, about: About) -> str:
    named = {title: about.values(key, found) for key, title in _RUN_FACTS.items()}
    named["Barcode kit"] = about.kit.split() or about.values("barcode_kit", found)
    named["Model"] = about.values("model", found)
    values: dict[str, object] = {
        title: ", ".join(names[:MAX_NAMES])
        + f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
        for title, names in named.items()
        if names
    }
    if about.version:
        values["CATCaller version"] = about.version
    if about.min_qscore is not None:
        values["Qscore to pass"] = f"{about.min_qscore:g}"
    return facts("Run", values) if values else ""


def _samples(samples: dict[str, Sample]) -> str:
    labels = {"barcode": "Barcode", "type": "Type"}
    labels = {k: v for k, v in labels.items() if any(getattr(s, k) for s in samples.values())}
    columns = COLUMNS | labels
    rows = ([name, *(getattr(sample, key) for key in columns)] for name, sample in samples.items())
    return table("Samples", ["Sample", *columns.values()], rows, NOTE)


def _bars(counter: Counter[int], step: int, name: str) -> dict[str, Any]:
    """`step` is in tenths, and the counter's values in thousandths."""
    thousandths, counts = sorted_arrays(counter)
    bins, places = np.unique(thousandths // (100 * step), return_inverse=True)
    x, y = (bins + 0.5) * step / 10, np.bincount(places, counts)
    return {"type": "bar", "name": name, "x": x, "y": y, "width": 0.095 * step}


def _median(thousandths: Counter[int]) -> float:
    return round(weighted_median(*sorted_arrays(thousandths)) / 100) / 10


def _overview(found: Statistics) -> str:
    lengths, counts = sorted_arrays(found.lengths)
    figures = {
        "Reads": int(counts.sum()),
        "Passed": found.passed_qscores.total(),
        "Failed": found.failed_qscores.total(),
        "Bases": int(lengths @ counts),
        "N50": weighted_median(lengths, lengths * counts),
        "Median length": weighted_median(lengths, counts),
        "Longest": int(lengths.max(initial=0)),
        "Median qscore": _median(found.passed_qscores + found.failed_qscores),
    }
    if found.identities:
        figures["Aligned"] = found.identities.total()
        figures["Median identity"] = f"{_median(found.identities)}%"
    return facts("All reads", figures)


def _channel_map(bases: Counter[int], product_codes: list[str]) -> Iterator[str]:
    highest = max(bases, default=0)
    if highest > 0 and (channels := channel_layout(product_codes, highest)) is not None:
        trace = {
            "type": "heatmap",
            "z": [[bases[each] if each else None for each in row] for row in channels.tolist()],
            "text": channels,
            "hovertemplate": "channel %{text}: %{z} bases<extra></extra>",
            "hoverongaps": False,
            "colorscale": [[0, "#eef2f6"], [1, "#08306b"]],
            "colorbar": {"orientation": "h", "thickness": 10, "y": 0, "yanchor": "top"},
        }
        yield chart(
            "Bases by channel, as they lie on the flow cell",
            "",
            "",
            [trace],
            xaxis={"visible": False},
            yaxis={"visible": False, "autorange": "reversed", "scaleanchor": "x"},
            margin={"t": 10, "r": 10, "b": 45, "l": 10},
        )


def _charts(found: Statistics, about: About, samples: dict[str, Sample]) -> Iterator[str]:
    if found.bases_by_minute:
        minutes, bases = sorted_arrays(found.bases_by_minute)
        kept = np.linspace(0, len(minutes) - 1, min(len(minutes), MAX_POINTS)).astype(int)
        x, y = np.r_[0, minutes[kept] + 1] / 60, np.r_[0, bases.cumsum()[kept]]
        line = {"x": x, "y": y, "mode": "lines", "fill": "tozeroy", "line": {"shape": "hv"}}
        yield chart("Yield over time", "Hours from the start of the run", "Bases", [line])
    lengths, counts = sorted_arrays(found.lengths)
    # Up to the length under which nearly all bases lie, or one freak read would flatten the rest.
    top = lengths[np.searchsorted((lengths * counts).cumsum(), 0.995 * (lengths @ counts))]
    bins = int(np.clip(2 * np.sqrt(counts.sum()), 10, 80))
    bases, edges = np.histogram(lengths, bins, (0, float(top) + 1), weights=lengths * counts)
    n50 = weighted_median(lengths, lengths * counts)
    marker = {
        "type": "line",
        "x0": n50,
        "x1": n50,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "line": {"dash": "dot"},
    }
    bars = {"type": "bar", "x": (edges[1:] + edges[:-1]) / 2, "y": bases}
    yield chart("Read length (dotted: N50)", "Length", "Bases", [bars], shapes=[marker])
    step = 2 if counts.sum() > 1000 else 5
    qualities = [
        _bars(found.passed_qscores, step, "pass"),
        _bars(found.failed_qscores, step, "fail"),
    ]
    yield chart("Quality", "Mean qscore", "Reads", qualities)
    yield from _channel_map(found.bases_by_channel, about.values("flow_cell", found))
    if found.identities:
        yield chart(
            "Identity",
            "Identity to the reference (%)",
            "Reads",
            [_bars(found.identities, step, "")],
        )
    if len(samples) > 1:
        names = list(map(label, samples))
        bars = [
            {"type": "bar", "name": name, "x": names, "y": [vars(s)[key] for s in samples.values()]}
            for name, key in (("pass", "passed_reads"), ("fail", "failed_reads"))
        ]
        yield chart("Reads by sample", "", "Reads", bars, xaxis={"type": "category"})


def _skipped(skipped: Sequence[Skipped]) -> str:
    rows = [
        (item.path, item.read_id or "", item.reads or "", item.reason)
        for item in skipped[:MAX_SKIPPED_ROWS]
    ]
    note = f"The first {len(rows)} of {len(skipped):,}; the manifest has all."
    header = "File", "Read", "Reads", "Reason"
    return table("Skipped input", header, rows, note * (len(skipped) > len(rows))) if rows else ""


def write_report(summary: Path, page: Path, about: About) -> dict[str, Sample]:
    """The page, and beside it the samples' figures for MultiQC. Returns those."""
    found = read_summary(summary)
    samples = samples_of(found, about.expected)
    sections = [
        _heading(found, about),
        _overview(found),
        _skipped(about.skipped),
        _samples(samples),
    ]
    charts = _charts(found, about, samples) if found.lengths else ()
    write_page(page, "CATCaller run report", [*sections, *charts])
    run_name = " ".join(file_name(run)[:8] for run in about.values("run_id", found)[:3])
    write_multiqc(multiqc_path(page), samples, run_name)
    return samples
