"""Scores a network on labelled windows, and fits its quality calibration."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import edlib
import numpy as np
from numpy.typing import NDArray

from ...analysis.sequence import DELETION, INSERTION, Columns, decode, encode
from ...engine.decode.search import Posterior, beam_search
from ...engine.models.qualities import Calibration
from ..data.sampling import BAND, CONTEXT, Batch

EDGE_BASES = 6
"""Left out at both ends of a window, as stitching leaves them out of a read."""


@dataclass(frozen=True)
class Accuracy:
    identity: float
    """The median over windows, in percent."""
    raw_errors: NDArray[np.float32]
    """For each called base, the decoder's own chance of error."""
    wrong: NDArray[Any]
    """For each called base, the wrong alignment columns that fall to it, and all of them."""
    columns: NDArray[Any]

    def calibration(self) -> Calibration:
        """The likeliest scale, with the bias at which the mean error comes out right."""
        if not self.wrong.any():
            return Calibration()
        # Errors are predicted for called bases, but counted over columns.
        target = self.wrong.sum() / self.columns.sum()

        def predicted(calibration: Calibration) -> NDArray[Any]:
            return 10 ** (-calibration.phred(self.raw_errors) / 10)

        def with_bias(scale: float) -> Calibration:
            low, high = -20.0, 30.0
            while high - low > 0.005:
                middle = (low + high) / 2
                too_sure = predicted(Calibration(scale, middle)).mean() < target
                low, high = (low, middle) if too_sure else (middle, high)
            return Calibration(scale, round(low, 3))

        def likelihood(calibration: Calibration) -> float:
            errors = predicted(calibration)
            return float(
                self.wrong @ np.log(errors) + (self.columns - self.wrong) @ np.log1p(-errors)
            )

        return max((with_bias(step / 20) for step in range(4, 31)), key=likelihood)


def aligned(call: str, truth: str, free_ends: bool = False) -> Columns:
    """With the fewest edits. With `free_ends`, the call may be of any part of `truth`."""
    found = edlib.align(call, truth, mode="HW" if free_ends else "NW", task="path")
    first, last = found["locations"][0]
    kinds = {"=": 0, "X": 0, "I": INSERTION, "D": DELETION}
    cigar = [(int(size), kinds[kind]) for size, kind in re.findall(r"(\d+)(\D)", found["cigar"])]
    return Columns.from_cigar(encode(call), encode(truth[first : last + 1]), cigar)


def _column_errors(call: str, truth: str) -> tuple[NDArray[Any], NDArray[Any]]:
    columns = aligned(call, truth, free_ends=True)
    owner = columns.call_position
    return np.bincount(owner, ~columns.matches), np.bincount(owner) * 1.0


def label_texts(batch: Batch) -> list[str]:
    ends = CONTEXT + BAND + batch.emitted[:, -1]
    rows = batch.bases.cpu().numpy().astype(np.uint8)
    return [decode(row[: int(end)]) for row, end in zip(rows, ends, strict=True)]


def measure_accuracy(
    posterior_of: Callable[[NDArray[np.float32]], Posterior],
    signal: NDArray[np.float32],
    truths: list[str],
) -> Accuracy:
    identities: list[float] = []
    raw_errors, wrong, columns = [np.empty(0, np.float32)], [np.empty(0)], [np.empty(0)]
    for first in range(0, len(signal), 16):
        posterior = posterior_of(signal[first : first + 16])
        frames = np.full(len(posterior), posterior.shape[1], np.int32)
        for bases, errors, truth in zip(
            *beam_search(posterior, frames), truths[first:], strict=False
        ):
            called = np.flatnonzero(bases)[EDGE_BASES:-EDGE_BASES]
            # The truth's ends are free, so a call that is far too short would score well.
            if len(called) < max(len(truth) // 2 - 2 * BAND - 2 * EDGE_BASES, 1):
                identities.append(0.0)
                continue
            mistakes, counts = _column_errors(decode(bases[called] - 1), truth)
            identities.append(100 * (1 - mistakes.sum() / counts.sum()))
            raw_errors.append(errors[called])
            wrong.append(mistakes)
            columns.append(counts)
    return Accuracy(
        float(np.median(identities)),
        np.concatenate(raw_errors),
        np.concatenate(wrong),
        np.concatenate(columns),
    )
