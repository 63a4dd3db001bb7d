"""Scores calls against a reference."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.calls import PHRED_VALUES, mean_qscore
from ..engine.errors import InputError
from ..engine.support.fastx import Record
from .consensus import Consensus, Votes
from .homopolymers import CalledRuns
from .sequence import Columns, encode

LENGTH_BOUNDS = (0, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000)
LONGEST_HOMOPOLYMER = 10
QUALITIES = 94


@dataclass(frozen=True)
class Evaluation:
    """Rates are in percent. Error rates are of the reference's aligned span."""

    reads: int
    aligned_reads: int
    aligned_bases: int
    median_identity: float
    error_rate: float
    mismatches: float
    insertions: float
    deletions: float
    qscore_offset: float | None
    """The median of a read's qscore less its real Phred identity."""
    by_length: list[dict[str, float]]
    by_homopolymer: list[dict[str, float]]
    """`bias` is the mean of the called length less the true one. The last row has longer runs."""
    by_quality: list[dict[str, float]]
    identity_histogram: list[int]
    """Reads in each percent of identity."""
    consensus: Consensus | None
    """None where the reads are not deep enough."""


class _Errors:
    def __init__(self) -> None:
        self.kinds = np.zeros(4, int)
        self.homopolymers = np.zeros((5, LONGEST_HOMOPOLYMER + 1))
        self.qualities = np.zeros((2, QUALITIES))

    def add(self, columns: Columns, qualities: NDArray[np.uint8] | None) -> None:
        in_call, in_reference, wrong = columns.in_call, columns.in_reference, ~columns.matches
        self.kinds += [
            (wrong & in_call & in_reference).sum(),
            (~in_reference).sum(),
            (~in_call).sum(),
            in_reference.sum(),
        ]
        # An inserted base spoils the run that it would lengthen.
        run_of = np.cumsum(np.diff(columns.reference.astype(int), prepend=-1) != 0) - 1
        position = columns.reference_position
        following = np.minimum(position + ~in_reference, len(run_of) - 1)
        blamed = np.where(
            columns.called[columns.call_position] == columns.reference[following],
            following,
            position,
        )
        spoiled = np.bincount(run_of[blamed], wrong, run_of[-1] + 1) > 0
        runs = CalledRuns.of(columns)
        lengths = np.minimum(runs.lengths, LONGEST_HOMOPOLYMER)
        excess = runs.called_lengths - runs.lengths
        self.homopolymers += [
            np.bincount(lengths, weights, LONGEST_HOMOPOLYMER + 1)
            for weights in (None, ~spoiled, excess < 0, excess > 0, excess)
        ]
        if qualities is not None:
            quality = qualities.clip(0, QUALITIES - 1)[columns.call_position]
            self.qualities += [
                np.bincount(quality, weights, QUALITIES) for weights in (None, wrong)
            ]


def _phred(error: float) -> float:
    return float(-10 * np.log10(max(error, 1e-5)))


def evaluate(calls: Iterable[Record], aligner: Any, reads: int = 0) -> Evaluation:
    """A read's identity is matches over columns, averaged over its aligned bases, and 0 if under
    half of it aligns (Wick et al. 2019). Of `reads` that went in, those without a call score 0."""
    identities, lengths, offsets = array("d"), array("q"), array("d")
    errors, votes, aligned_bases = _Errors(), Votes(aligner), 0
    for call in calls:
        best, bases = np.zeros(len(call.sequence)), encode(call.sequence)
        scores = call.qualities.encode().translate(PHRED_VALUES) if call.qualities else b""
        for hit in aligner.map(call.sequence):
            span = slice(hit.q_st, hit.q_en)
            best[span] = np.maximum(best[span], hit.mlen / hit.blen)
            if hit.is_primary:
                qualities = np.frombuffer(scores, np.uint8)[span][:: hit.strand] if scores else None
                errors.add(columns := Columns.of(aligner, hit, bases), qualities)
                votes.add(hit.ctg, hit.r_st, columns)
        covered = np.count_nonzero(best)
        aligned_bases += int(covered)
        identity = best.sum() / covered if covered and 2 * covered >= len(best) else 0.0
        identities.append(100 * identity)
        lengths.append(len(best))
        if identity and scores:
            offsets.append(mean_qscore(scores) - _phred(1 - identity))
    if not identities or 0 < reads < len(identities):
        raise InputError(f"there are {len(identities)} calls" + f" for {reads} reads" * bool(reads))
    percent, sizes = np.array(identities), np.array(lengths)
    rates = 100 * errors.kinds[:3] / max(errors.kinds[3], 1)
    by_length = [
        {"from": low, "reads": len(inside), "median_identity": float(np.median(inside))}
        for low, high in pairwise((*LENGTH_BOUNDS, np.inf))
        if len(inside := percent[(low <= sizes) & (sizes < high)])
    ]
    return Evaluation(
        max(reads, len(percent)),
        int(np.count_nonzero(percent)),
        aligned_bases,
        float(np.median(np.pad(percent, (0, max(reads - len(percent), 0))))),
        float(rates.sum()),
        float(rates[0]),
        float(rates[1]),
        float(rates[2]),
        float(np.median(offsets)) if offsets else None,
        by_length,
        [
            {
                "length": length,
                "runs": int(runs),
                "correct": 100 * correct / runs,
                "short": 100 * short / runs,
                "long": 100 * long / runs,
                "bias": excess / runs,
            }
            for length, (runs, correct, short, long, excess) in enumerate(
                errors.homopolymers.T.tolist()
            )
            if runs
        ],
        [
            {
                "predicted": quality,
                "columns": int(columns),
                "real": _phred(max(wrong, 0.5) / columns),
            }
            for quality, (columns, wrong) in enumerate(errors.qualities.T)
            if columns
        ],
        np.histogram(percent, 100, (0, 100))[0].tolist(),
        votes.consensus(),
    )
