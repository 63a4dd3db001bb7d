import json

import numpy as np
from catcaller.engine import Barcode
from catcaller.engine.report import About, statistics, write_report
from catcaller.engine.report.flow_cells import channel_layout


def test_each_samples_figures_are_exact(tmp_path, random, monkeypatch):
    monkeypatch.setattr(statistics, "ROWS_AT_ONCE", 70)
    names, lengths = random.choice(["<a>", "b"], 1000), random.integers(1, 3000, 1000)
    qscores = random.integers(50, 150, 1000) / 10
    rows = zip(names, lengths, qscores, qscores >= 9, strict=True)
    (summary := tmp_path / "summary.txt").write_text(
        "alias\tsequence_length_template\tmean_qscore_template\tpasses_filtering\n"
        + "".join("\t".join(map(str, row)) + "\n" for row in rows)
    )
    about = About(expected=[Barcode("kit", "barcode09", "", "water", "negative_control")])
    samples = write_report(summary, tmp_path / "r.html", about)
    for name in ("<a>", "b"):
        good, bad = (lengths[(names == name) & (side == (qscores >= 9))] for side in (True, False))
        sample, longest = samples[name], np.sort(good)[::-1]
        assert (sample.passed_reads, sample.passed_bases) == (len(good), good.sum())
        assert (sample.failed_reads, sample.failed_bases) == (len(bad), bad.sum())
        assert sample.n50 == longest[np.argmax(longest.cumsum() >= good.sum() / 2)]
        own = qscores[(names == name) & (qscores >= 9)]
        assert sample.median_qscore == np.quantile(own, 0.5, method="higher")
    table = json.loads((tmp_path / "r_mqc.json").read_text())["data"]
    assert (table["b"]["n50"], set(table["water"].values())) == (samples["b"].n50, {0})
    assert "<td>&lt;a&gt;</td>" in (tmp_path / "r.html").read_text()


def test_channels_lie_as_on_the_flow_cell():
    flongle, minion, promethion = (channel_layout([], highest) for highest in (126, 127, 513))
    for layout, shape, size in zip(
        (flongle, minion, promethion),
        ((10, 13), (16, 32), (25, 120)),
        (126, 512, 3000),
        strict=True,
    ):
        assert (layout.shape, sorted(layout[layout > 0])) == (shape, [*range(1, size + 1)])
    assert minion[0, ::4].tolist() == [33, 481, 417, 353, 289, 225, 161, 97]
    assert minion[:, 0].tolist() == [*range(33, 41), *range(8, 0, -1)]
    assert (flongle[-1, -2:].tolist(), promethion[1, 10]) == ([12, 0], 261)
    assert channel_layout(["flo-pro002"], 100).shape == promethion.shape
