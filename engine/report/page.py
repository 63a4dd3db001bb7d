"""A self-contained HTML page of tables and Plotly charts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from ..support.files import building_file

COLOURS = ["#2166ac", "#e08214", "#1b7837", "#762a83", "#b2182b", "#4d4d4d"]
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430 }
body { max-width: 1180px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.6rem } h2 { font-size: 1.1rem; margin: 1.4rem 0 .3rem }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 480px), 1fr)) }
main { gap: 0 2rem }
section { min-width: 0; overflow-x: auto } section.wide { grid-column: 1 / -1 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #dde2e8 }
td { overflow-wrap: break-word } td { max-width: 24rem }
.scrolls { overflow-x: auto }
.scrolls tr > :first-child { position: sticky; left: 0; background: #fff }
dl { display: grid; grid-template-columns: repeat(auto-fill, minmax(9.5rem, 1fr)); margin: 0 }
dl { gap: .6rem 1rem } dt, p { color: #566273; margin: 0 }
@media (min-width: 360px) { .long { grid-column: span 2 } }
dd { margin: 0; font-weight: 600; overflow-wrap: anywhere }
th { color: #566273; font-weight: 600 }
"""
POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def _text(cell: object) -> str:
    return (
        "&ndash;" if cell is None else f"{cell:,}" if isinstance(cell, int) else escape(str(cell))
    )


def _wide(title: str, body: str) -> str:
    return f'<section class="wide"><h2>{escape(title)}</h2>{body}</section>'


def table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], note: str = ""
) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = row(header, "th") + "".join(row(cells, "td") for cells in rows)
    return _wide(title, f'<p>{escape(note)}</p><div class="scrolls"><table>{body}</table></div>')


def facts(title: str, values: Mapping[str, object]) -> str:
    """Unlike a table's row, they wrap on a narrow screen."""
    items = []
    for name, text in zip(values, map(_text, values.values()), strict=True):
        style = ' class="long"' * (len(text) > 18)
        items.append(f"<div{style}><dt>{escape(name)}</dt><dd>{text}</dd></div>")
    return _wide(title, f"<dl>{''.join(items)}</dl>")


def label(text: str) -> str:
    """Plotly reads a few HTML tags in its labels."""
    return escape(text, quote=False)


def chart(
    title: str, x_title: str, y_title: str, traces: list[dict[str, Any]], **layout: Any
) -> str:
    axes = {
        name: {"title": {"text": text}, "automargin": True} | layout.pop(name, {})
        for name, text in (("xaxis", x_title), ("yaxis", y_title))
    }
    frame = {"height": 330, "margin": {"t": 10, "r": 10, "b": 45, "l": 60}, "colorway": COLOURS}
    frame["legend"] = {"orientation": "h", "y": 1, "yanchor": "bottom"}
    figure = {
        "data": traces,
        "layout": frame | {"barmode": "stack", "bargap": 0.05} | axes | layout,
        "config": {"responsive": True, "displayModeBar": False},
    }
    data = json.dumps(figure, default=lambda array: np.asarray(array).tolist()).replace(
        "<", "\\u003c"
    )
    script = f"Plotly.newPlot(document.currentScript.previousElementSibling, {data})"
    return f"<section><h2>{escape(title)}</h2><div></div><script>{script}</script></section>"


def write_page(path: Path, title: str, sections: Iterable[str]) -> None:
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    head = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{STYLE}</style><script>"
    )
    body = (
        f"</script><h1>{escape(title)}</h1><main>{''.join(sections)}</main>"
        # A chart is drawn before the grid has its later columns, and so at the wrong width.
        '<script>dispatchEvent(new Event("resize"))</script></html>'
    )
    with building_file(path) as draft:
        draft.write_bytes(plotly.join(part.encode(errors="replace") for part in (head, body)))
