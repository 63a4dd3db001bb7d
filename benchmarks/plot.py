"""Draws docs/identity_speed.svg from the table of callers in docs/benchmarks.md.

python benchmarks/plot.py
"""

import matplotlib.pyplot as plt
from common import ROOT

LABEL_PLACES = {
    "96": ((-4, -14), "left"),
    "Scrappie": ((-8, -3), "right"),
    "48": ((8, -3), "left"),
    "fast": ((8, -3), "left"),
}
table = (ROOT / "docs" / "benchmarks.md").read_text().split("| Caller |")[1].split("\n\n")[0]
plt.rcParams.update({"svg.hashsalt": "fixed", "svg.fonttype": "none"})
figure, axes = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
for row in table.splitlines()[2:]:
    name, *_, identity, speed = (cell.strip(" *`") for cell in row.strip("|").split("|"))
    point, ours = (float(speed), float(identity)), name.startswith("CATCaller")
    axes.plot(*point, "o", color="#b2182b" if ours else "#4d4d4d", markersize=9 if ours else 6)
    offset, side = LABEL_PLACES.get(name.split()[-1].strip("`"), ((-4, 8), "left"))
    axes.annotate(name.replace("`", ""), point, offset, textcoords="offset points", ha=side)
axes.set(xscale="log", xlim=(0.1, 40), ylim=(87, 95.2), ylabel="Identity (%)")
axes.set_xlabel("Samples a CPU-second with AVX2, as a multiple of Scrappie's")
axes.xaxis.set_major_formatter("{x:g}")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(ROOT / "docs" / "identity_speed.svg", metadata={"Date": None})
