"""What a run gave for each sample, and the same figures for MultiQC."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from ..calls import Barcode
from ..support.files import building_file
from ..writers.summary import UNCLASSIFIED
from .statistics import SampleTally, Statistics, weighted_median

COLUMNS = {
    "passed_reads": "Passed reads",
    "failed_reads": "Failed reads",
    "passed_bases": "Passed bases",
    "failed_bases": "Failed bases",
    "n50": "N50",
    "median_qscore": "Median qscore",
}
NOTE = "N50 and qscore are those of the passed reads."


@dataclass(frozen=True)
class Sample:
    barcode: str
    """Empty without a kit. Barcodes that share an alias have spaces between them."""
    type: str
    """From the sample sheet, such as negative_control."""
    passed_reads: int
    failed_reads: int
    passed_bases: int
    failed_bases: int
    n50: int | None
    median_qscore: float | None
    """Both of the passed reads, and None if there are none."""


def _sample(tally: SampleTally, listed: list[Barcode]) -> Sample:
    lengths, counts = tally.passed_lengths.arrays()
    barcodes = {barcode.name for barcode in listed} or tally.barcodes - {UNCLASSIFIED}
    types = {barcode.sample_type for barcode in listed} or tally.types
    return Sample(
        " ".join(sorted(barcodes)),
        " ".join(sorted(types - {"", "na"})),
        int(counts.sum()),
        tally.failed_reads,
        int(lengths @ counts),
        tally.failed_bases,
        weighted_median(lengths, lengths * counts) if len(lengths) else None,
        weighted_median(*tally.passed_qscores.arrays()) / 10 if len(lengths) else None,
    )


def samples_of(found: Statistics, expected: Iterable[Barcode]) -> dict[str, Sample]:
    """With those that were `expected` and have no reads, since an empty control is a result."""
    listed: dict[str, list[Barcode]] = {}
    for barcode in expected:
        listed.setdefault(barcode.folder, []).append(barcode)
    # In a summary, a name that a spreadsheet would run as a formula has a quote before it.
    tallies = {name.removeprefix("'"): tally for name, tally in found.samples.items()}
    names = sorted({*listed, *tallies}, key=lambda name: (name == UNCLASSIFIED, name))
    return {name: _sample(tallies.get(name, SampleTally()), listed.get(name, [])) for name in names}


def multiqc_path(page: Path) -> Path:
    return page.with_name(f"{page.stem}_mqc.json")


def write_multiqc(path: Path, samples: dict[str, Sample], run_name: str) -> None:
    """As MultiQC's custom content. A row's name has the run's, since every run has a barcode01."""
    headers = {key: {"title": title, "format": "{:,.0f}"} for key, title in COLUMNS.items()}
    headers["median_qscore"]["format"] = "{:.1f}"
    rows = {
        f"{name} ({run_name})" if run_name else name: {
            key: value
            for key, value in asdict(sample).items()
            if key in COLUMNS and value is not None
        }
        for name, sample in samples.items()
    }
    content = {
        "id": "catcaller",
        "section_name": "CATCaller",
        "description": f"Basecalled reads by sample. {NOTE}",
        "plot_type": "table",
        "pconfig": {"id": "catcaller_samples", "title": "CATCaller: samples"},
        "headers": headers,
        "data": rows,
    }
    with building_file(path) as draft:
        draft.write_text(json.dumps(content, indent=2) + "\n", "utf-8")
