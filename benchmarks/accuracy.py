"""A model on the test reads: identity, qualities, homopolymers, precision, seams and short reads.

python benchmarks/accuracy.py [MODEL]
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import edlib
import numpy as np
from catcaller.analysis.call_files import Record
from catcaller.analysis.evaluation import Evaluation, evaluate
from catcaller.analysis.sequence import Columns, encode
from catcaller.engine import Basecaller, Call, Read, open_reads
from catcaller.engine.calls import PHRED_LETTERS
from catcaller.engine.finish.align import load_aligner
from catcaller.engine.finish.barcodes import reverse_complement
from catcaller.engine.models.catalogue import find_models
from catcaller.engine.models.description import Model
from catcaller.engine.settings import Options
from catcaller.export.folder import CONSENSUS_PATHS
from catcaller.training.data.labels import MAX_GAP
from common import REFERENCES, TEST_SETS, require_data, show

SHORT_SAMPLES = 2700
JOIN_FRAMES = 8


def score(calls: Iterable[Call], aligner: Any) -> Evaluation:
    records = (
        Record(c.read_id, c.sequence, c.qualities.translate(PHRED_LETTERS).decode()) for c in calls
    )
    return evaluate(records, aligner)


def seam_errors(calls: list[Call], aligner: Any, model: Model) -> np.ndarray:
    """Wrong and all alignment columns, away from the joins between windows and at them."""
    overlap = model.overlap // model.stride
    counts = np.zeros((2, 2))
    for call in calls:
        frames = np.flatnonzero(call.moves)
        at_join = (np.abs(frames % (model.frames - overlap) - overlap // 2) <= JOIN_FRAMES) & (
            frames > overlap
        )
        for hit in filter(lambda hit: hit.is_primary, aligner.map(call.sequence)):
            columns = Columns.of(aligner, hit, encode(call.sequence))
            place = at_join[hit.q_st : hit.q_en][:: hit.strand][columns.call_position]
            # One long gap against the reference would outweigh all other errors at the joins.
            kept = columns.gap_length <= MAX_GAP
            counts += [
                np.bincount(place, weights, 2) for weights in (kept & ~columns.matches, kept)
            ]
    return counts


def short_read_errors(
    caller: Basecaller, reads: list[Read], calls: list[Call], aligner: Any
) -> np.ndarray:
    """Edits of stretches called within their read and alone, and their bases."""
    counts = np.zeros(3)
    for read, call in zip(reads, calls, strict=True):
        starts = range(
            call.signal_start + SHORT_SAMPLES, call.signal_end - SHORT_SAMPLES, SHORT_SAMPLES
        )
        samples = call.signal_start + call.stride * np.flatnonzero(call.moves)
        hits = [hit for hit in aligner.map(call.sequence) if hit.is_primary][:1]
        for start, alone in zip(
            starts, caller.call(read.signal[at : at + SHORT_SAMPLES] for at in starts), strict=True
        ):
            first, last = np.searchsorted(samples, (start, start + SHORT_SAMPLES))
            for hit in (
                hit for hit in hits if hit.q_st < first < last < hit.q_en and alone.sequence
            ):
                truth = aligner.seq(hit.ctg, hit.r_st, hit.r_en)
                truth = truth if hit.strand > 0 else reverse_complement(truth)
                edits = [
                    edlib.align(text, truth, mode="HW")["editDistance"]
                    for text in (call.sequence[first:last], alone.sequence)
                ]
                counts += [*edits, last - first]
    return counts


def main(name: str | Path) -> None:
    require_data()
    paths = 0 if find_models(name)[0].consensus else CONSENSUS_PATHS
    variants: dict[str, Options] = {
        "default": {},
        "fp32": {"precision": "fp32"},
        "fp16": {"precision": "fp16"},
        "consensus": {"consensus": paths},
    }
    identities, seconds = defaultdict(list), defaultdict(float)
    seams, short, runs = np.zeros((2, 2)), np.zeros(3), defaultdict(lambda: np.zeros(3))
    for test_set, path in TEST_SETS.items():
        reads, aligner = list(open_reads(path)), load_aligner(REFERENCES / f"{test_set}.fa.gz")
        for variant, options in variants.items():
            with Basecaller(name, device="cpu", trim=False, split=False, **options) as caller:
                began = time.process_time()
                calls = list(caller.call(reads))
                seconds[variant] += time.process_time() - began
                identities[variant].append((result := score(calls, aligner)).median_identity)
                if variant == "default":
                    show(f"{test_set}: median identity", result.median_identity, "%")
                    show(
                        f"{test_set}: qscore away from real", abs(result.qscore_offset or 0), most=1
                    )
                    for row in result.by_homopolymer:
                        shares = np.array([1, row["short"], row["long"]])
                        runs[min(row["length"], 7)] += row["runs"] * shares
                    seams += seam_errors(calls, aligner, caller.models[0])
                    short += short_read_errors(caller, reads, calls, aligner)
    mean, full, half, other = (float(np.mean(found)) for found in identities.values())
    show("mean identity", mean, "%", least=92.7 if name == "hac" else 90.5)
    for length, title in ((5, "5"), (6, "6"), (7, "7 or more")):
        count, *sums = runs[length]
        for side, total in zip(("short", "long"), sums, strict=True):
            most = 45 if name == "hac" else None
            show(f"of {count:.0f} runs of {title}, called {side}", total / count, "%", most=most)
    show("mean identity with --precision fp32", full, "%")
    show("FP16 away from FP32", abs(full - half), "points", most=0.1)
    show(f"mean identity with --consensus {paths}", other, "%")
    show("  its CPU time over the default's", seconds["consensus"] / seconds["default"], "times")
    for place, (wrong, columns) in zip(("away from joins", "at joins"), seams.T, strict=True):
        show(f"errors {place}, in {columns:,.0f} columns", 100 * wrong / columns, "%")
    show("edits in 300-base stretches of long reads", 100 * short[0] / short[2], "%")
    show("edits in the same stretches called alone", 100 * short[1] / short[2], "%")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "fast")
