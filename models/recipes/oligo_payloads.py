"""Cuts a dataset of R10.4.1 oligos down to their payloads, at 5 kHz and again at 4 kHz.

    python oligo_payloads.py DATASET FOLDER

A third of each read is the same adapters, which teach little and are poorly labelled.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import edlib
import numpy as np
from catcaller.analysis.sequence import decode
from catcaller.engine.support.files import building_folder
from catcaller.training.data.dataset import Dataset, Stretch, write_description, write_stretches
from catcaller.training.data.labels import MIN_STRETCH_SAMPLES

BEFORE, AFTER = "GTATAAGAGACAG", "CTGTCTCTTATAC"
SOURCE_RATE, PAYLOAD_BASES = 5000, 140
FLANKS = {5000: 10, 4000: 20}
"""Adapter bases that are kept at each end, so that most payloads are longer than a window."""


def payload(stretch: Stretch, flank: int) -> Stretch:
    text = decode(stretch.bases)
    middle = len(text) // 2
    before = edlib.align(BEFORE, text[:middle], "HW", "locations", k=3)["locations"]
    after = edlib.align(AFTER, text[middle:], "HW", "locations", k=3)["locations"]
    end = min(middle + after[0][0] + flank if after else len(text), len(text) - 1)
    first = max(before[-1][1] + 1 - flank if before else end - PAYLOAD_BASES - 2 * flank, 0)
    starts = stretch.starts[first : end + 1]
    signal = stretch.signal[starts[0] : starts[-1]]
    return replace(
        stretch, signal=signal, bases=stretch.bases[first:end], starts=starts[:-1] - starts[0]
    )


def payloads(dataset: Dataset, rate: int) -> Iterator[Stretch]:
    for stretch in dataset:
        cut, share = payload(stretch, FLANKS[rate]), rate / SOURCE_RATE
        if len(cut.signal) >= MIN_STRETCH_SAMPLES:
            signal = np.fft.irfft(np.fft.rfft(cut.signal), round(len(cut.signal) * share)) * share
            starts = np.rint(cut.starts * share).astype(np.int64)
            yield replace(cut, signal=signal, starts=starts)


def main(source: Path, output: Path) -> None:
    dataset = Dataset(source)
    for rate in FLANKS:
        with building_folder(output / f"payloads_{rate // 1000}khz") as folder:
            samples, bases = write_stretches(folder, payloads(dataset, rate), compact=False)
            suitability = replace(dataset.suitability, sample_rates=(float(rate),))
            facts = {"samples": samples, "bases": bases}
            write_description(folder, suitability, dataset.scaling, compact=False, **facts)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
