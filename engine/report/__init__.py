"""A run's report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..reads import Skipped
from .page import chart, label, table, write_page
from .statistics import Statistics, read_summary, sorted_arrays, weighted_median

MAX_SKIPPED_ROWS = 200
MAX_POINTS = 600
# Channels, and the columns in which to draw them: Flongle, MinION, PromethION.
FLOW_CELL_GRIDS = ((126, 14), (512, 32), (3000, 100))


def _bars(counter: Counter[int], step: int, name: str) -> dict[str, Any]:
    tenths, counts = sorted_arrays(counter)
    bins, places = np.unique(tenths // step, return_inverse=True)
    x, y = (bins + 0.5) * step / 10, np.bincount(places, counts)
    return {"type": "bar", "name": name, "x": x, "y": y, "width": 0.095 * step}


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
        "Median qscore": weighted_median(
            *sorted_arrays(found.passed_qscores + found.failed_qscores)
        )
        / 10,
    }
    if found.identities:
        figures["Aligned"] = found.identities.total()
        figures["Median identity"] = f"{weighted_median(*sorted_arrays(found.identities)) / 10}%"
    return table("Overview", list(figures), [list(figures.values())])


def _channel_map(bases: Counter[int]) -> Iterator[str]:
    known = {
        channel: count for channel, count in bases.items() if 1 <= channel <= FLOW_CELL_GRIDS[-1][0]
    }
    if known:
        size, columns = next(grid for grid in FLOW_CELL_GRIDS if max(known) <= grid[0])
        channels = np.arange(1, size + 1).reshape(-1, columns)
        trace = {
            "type": "heatmap",
            "z": [[known.get(channel, 0) for channel in row] for row in channels.tolist()],
            "y": channels[:, 0],
            "x": channels[0] - 1,
            "text": channels,
            "hovertemplate": "channel %{text}: %{z} bases<extra></extra>",
            "colorscale": [[0, "#eef2f6"], [1, "#08306b"]],
        }
        yield chart(
            "Bases by channel",
            "Offset in row",
            "First channel of row",
            [trace],
            yaxis={"autorange": "reversed"},
        )


def _charts(found: Statistics) -> Iterator[str]:
    if found.bases_by_minute:
        minutes, bases = sorted_arrays(found.bases_by_minute)
        kept = np.unique(np.linspace(0, len(minutes) - 1, MAX_POINTS).astype(int))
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
    yield from _channel_map(found.bases_by_channel)
    if found.identities:
        yield chart(
            "Identity",
            "Identity to the reference (%)",
            "Reads",
            [_bars(found.identities, step, "")],
        )
    if names := sorted(found.reads_by_barcode):
        bars = {
            "type": "bar",
            "x": list(map(label, names)),
            "y": [found.reads_by_barcode[name] for name in names],
        }
        yield chart("Reads by barcode", "", "Reads", [bars], xaxis={"type": "category"})
        rows = (
            (name, found.reads_by_barcode[name], found.bases_by_barcode[name]) for name in names
        )
        yield table("Barcodes", ("Barcode", "Reads", "Bases"), rows)


def write_report(summary: Path, page: Path, skipped: Sequence[Skipped] = ()) -> None:
    found = read_summary(summary)
    sections = [_overview(found)]
    if skipped:
        rows = [
            (item.path, item.read_id or "", item.reads or "", item.reason)
            for item in skipped[:MAX_SKIPPED_ROWS]
        ]
        more = f" (the first {len(rows)} of {len(skipped):,}; the manifest has all)" * (
            len(skipped) > len(rows)
        )
        sections.append(table(f"Skipped input{more}", ("File", "Read", "Reads", "Reason"), rows))
    write_page(
        page, "CATCaller run report", [*sections, *(_charts(found) if found.lengths else ())]
    )
