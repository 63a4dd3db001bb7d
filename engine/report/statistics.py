"""Reads a sequencing summary of any length into histograms."""

import gzip
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, first_line

ROWS_AT_ONCE = 10_000
REQUIRED = ("sequence_length_template", "mean_qscore_template")
OPTIONAL = (
    "start_time",
    "channel",
    "passes_filtering",
    "alias",
    "barcode_arrangement",
    "alignment_identity",
    "type",
    "run_id",
    "sample_id",
    "experiment_id",
    "barcode_kit",
)
NUMBERS = (*REQUIRED, "start_time", "channel", "alignment_identity")
NAMING = ("run_id", "sample_id", "experiment_id", "barcode_kit")


class Histogram:
    """Exact counts of whole numbers, in a sixth of a Counter's memory: each sample has its own."""

    def __init__(self) -> None:
        self._values = self._counts = np.empty(0, np.int64)
        self._new: list[NDArray[np.float64]] = []
        self._waiting = 0

    def add(self, values: NDArray[np.float64]) -> None:
        self._new.append(values)
        self._waiting += len(values)
        if self._waiting > len(self._values):
            self.arrays()

    def arrays(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The distinct values in order, and their counts."""
        values = np.concatenate([self._values, *self._new]).astype(np.int64)
        weights = np.concatenate([self._counts, np.ones(self._waiting)])
        self._values, places = np.unique(values, return_inverse=True)
        self._counts = np.bincount(places, weights).astype(np.int64)
        self._new, self._waiting = [], 0
        return self._values, self._counts


@dataclass
class SampleTally:
    passed_lengths: Histogram = field(default_factory=Histogram)
    passed_qscores: Histogram = field(default_factory=Histogram)
    """In tenths."""
    failed_reads: int = 0
    failed_bases: int = 0
    barcodes: set[str] = field(default_factory=set)
    types: set[str] = field(default_factory=set)


@dataclass
class Statistics:
    """Each counter is keyed by a rounded value, so none grows with the number of reads."""

    lengths: Counter[int] = field(default_factory=Counter)
    passed_qscores: Counter[int] = field(default_factory=Counter)
    failed_qscores: Counter[int] = field(default_factory=Counter)
    """Both in thousandths, so that no failed read is rounded up to the threshold."""
    identities: Counter[int] = field(default_factory=Counter)
    """In thousandths of a percent."""
    bases_by_minute: Counter[int] = field(default_factory=Counter)
    bases_by_channel: Counter[int] = field(default_factory=Counter)
    samples: dict[str, SampleTally] = field(default_factory=lambda: defaultdict(SampleTally))
    names: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The values in each of the `NAMING` columns."""


def _add(
    counter: Counter[Any], keys: NDArray[Any], weights: NDArray[np.float64] | None = None
) -> None:
    distinct, places = np.unique(
        keys.astype(np.int64) if keys.dtype.kind == "f" else keys, return_inverse=True
    )
    counter.update(
        dict(zip(distinct.tolist(), np.bincount(places, weights).astype(int).tolist(), strict=True))
    )


def _numbers(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.nan_to_num(values, nan=-1).clip(-1, 1e12)


def _column_blocks(path: Path) -> Iterator[dict[str, Any]]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        lines = filterfalse(str.isspace, file)
        header = next(lines, "").rstrip("\n").split("\t")
        if missing := [name for name in REQUIRED if name not in header]:
            raise InputError(
                f"{path} is not a tab-separated sequencing summary: it has no column {missing[0]}"
            )
        names = [name for name in (*REQUIRED, *OPTIONAL) if name in header]
        places = list(map(header.index, names))
        kinds = [(name, float if name in NUMBERS else object) for name in names]
        while block := list(islice(lines, ROWS_AT_ONCE)):
            if min(map(str.count, block, repeat("\t"))) < max(places):
                raise InputError(f"the summary {path} has a row that is cut short")
            rows = np.loadtxt(block, kinds, comments=None, delimiter="\t", usecols=places, ndmin=1)
            yield {
                name: _numbers(rows[name]) if name in NUMBERS else rows[name].tolist()
                for name in names
            }


def _add_samples(
    found: Statistics,
    columns: dict[str, Sequence[str]],
    lengths: NDArray[np.float64],
    qscores: NDArray[np.float64],
    passed: NDArray[np.bool_],
) -> None:
    naming = (
        columns[key] for key in ("alias", "barcode_arrangement", "sample_id") if key in columns
    )
    names = next(naming, ["unknown"] * len(lengths))
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        rows_of[name].append(row)
    for name, listed in rows_of.items():
        sample, rows = found.samples[name], np.array(listed)
        good, bad = rows[passed[rows]], rows[~passed[rows]]
        sample.passed_lengths.add(lengths[good])
        sample.passed_qscores.add(np.rint(10 * qscores[good]))
        sample.failed_reads += len(bad)
        sample.failed_bases += int(lengths[bad].sum())
    for name, barcode in set(zip(names, columns.get("barcode_arrangement", ()), strict=False)):
        found.samples[name].barcodes.add(barcode)
    for name, kind in set(zip(names, columns.get("type", ()), strict=False)):
        found.samples[name].types.add(kind)


def read_summary(path: Path) -> Statistics:
    found = Statistics()
    try:
        for columns in _column_blocks(path):
            lengths, qscores = (columns[name].clip(0) for name in REQUIRED)
            verdicts = columns.get("passes_filtering", ["TRUE"] * len(lengths))
            passed = np.fromiter(map({"TRUE", "True", "true", "1"}.__contains__, verdicts), bool)
            _add(found.lengths, lengths)
            _add(found.passed_qscores, np.rint(1000 * qscores[passed]))
            _add(found.failed_qscores, np.rint(1000 * qscores[~passed]))
            if "start_time" in columns:
                known = (times := columns["start_time"]) >= 0
                _add(found.bases_by_minute, times[known] // 60, lengths[known])
            if "channel" in columns:
                _add(found.bases_by_channel, columns["channel"], lengths)
            for name in columns.keys() & NAMING:
                found.names[name].update(columns[name])
            _add_samples(found, columns, lengths, qscores, passed)
            if "alignment_identity" in columns:
                identities = columns["alignment_identity"]
                _add(found.identities, np.rint(100_000 * identities[identities > 0]))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the summary {path}: {first_line(error)}") from error
    return found


def sorted_arrays(counter: Counter[int]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    values, counts = np.array(sorted(counter.items()), np.int64).reshape(-1, 2).T
    return values, counts


def weighted_median(values: NDArray[np.int64], weights: NDArray[np.int64]) -> int:
    """The greatest value that, with those above it, holds half the weight: an N50, by bases."""
    return (
        int(values[::-1][np.searchsorted(weights[::-1].cumsum(), weights.sum() / 2)])
        if len(values)
        else 0
    )
