"""Splits a read in which two molecules followed each other too closely to be told apart."""

import hashlib
from collections.abc import Sequence
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from ...ext.openings import find_openings
from ..calls import Call
from ..models.description import Model
from ..models.signal_rules import SignalRules
from .adapters import RAPID_REACH, front_adapter_end

MIN_CHILD_BASES = 50
CLEAR_SAMPLES = 8
"""A clear opening this long is a strand's end, even if no adapter can be made out."""
LONG_SAMPLES = 20
"""So is a lower one this long: two molecules at unlike levels widen the read's deviation."""

Openings = Sequence[Sequence[int]]
"""In a call's signal: each one's start and end, and how many of its samples are open, and clear."""


def openings_of(
    signal: NDArray[np.int16],
    offsets: NDArray[np.int64],
    scalings: NDArray[np.float64],
    model: Model,
) -> NDArray[np.int64]:
    """For a batch, with each opening's read before its other fields. Splitting needs no more of
    the signal than this."""
    bounds = offsets[:, None] + scalings[:, :2].astype(np.int64)
    bounds[:, 1] -= (bounds[:, 1] - bounds[:, 0]) % model.stride
    heights = model.signal.open_pore, model.signal.clear_opening
    return find_openings(signal, bounds, scalings[:, 2:3] + scalings[:, 3:] * heights)


def child_id(parent_id: str, number: int) -> str:
    return str(UUID(bytes=hashlib.sha256(f"{parent_id}{number}".encode()).digest()[:16], version=4))


def split_call(call: Call, openings: Openings, rules: SignalRules) -> list[Call]:
    """The bases called in an opening belong to neither child."""
    spans, first = [], 0
    for start, end, samples, clear in openings:
        frames = -(-start // call.stride), -(-end // call.stride)
        before, after = call.base_frames.searchsorted(frames).tolist()
        if min(before - first, len(call.sequence) - after) < MIN_CHILD_BASES:
            continue
        if (
            clear >= CLEAR_SAMPLES
            or (rules.long_openings and samples >= LONG_SAMPLES)
            or front_adapter_end(call.sequence[after : after + RAPID_REACH])
        ):
            spans.append((first, before, start // call.stride))
            first = after
    if not spans:
        return [call]
    spans.append((first, len(call.sequence), len(call.moves)))
    return [
        part.changed(
            read_id=child_id(call.read_id, number),
            parent_id=call.read_id,
            split_offset=part.signal_start,
            signal_start=0,
        )
        for number, part in enumerate(call.trimmed(*span) for span in spans)
    ]
