"""Splits a read in which two molecules followed each other too closely to be told apart."""

import hashlib
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from ..calls import Call
from ..models.signal_rules import SignalRules
from .adapters import RAPID_REACH, front_adapter_end

MIN_CHILD_BASES = 50
SPIKE_GAP = 200
"""Open-pore samples closer than this belong to one spike."""
MIN_SPIKE_SAMPLES = 2
CLEAR_SAMPLES = 8
"""A clear opening this long is a strand's end, even if no adapter can be made out."""
LONG_SAMPLES = 20
"""So is a lower one this long: two molecules at unlike levels widen the read's deviation."""


def child_id(parent_id: str, number: int) -> str:
    return str(UUID(bytes=hashlib.sha256(f"{parent_id}{number}".encode()).digest()[:16], version=4))


def split_call(call: Call, signal: NDArray[np.int16], rules: SignalRules) -> list[Call]:
    """`signal` is the whole read's. The bases called in an opening belong to neither child."""
    called = signal[call.signal_start : call.signal_end]
    threshold = int(call.shift + rules.open_pore * call.scale)
    clear_level = call.shift + rules.clear_opening * call.scale
    if len(call.sequence) < 2 * MIN_CHILD_BASES or called[called.argmax()] <= threshold:
        return [call]
    (high,) = (called > threshold).nonzero()
    if len(high) < MIN_SPIKE_SAMPLES:
        return [call]
    base_starts = call.base_frames * call.stride
    spans, first = [], 0
    for spike in np.split(high, np.flatnonzero(np.diff(high) > SPIKE_GAP) + 1):
        if len(spike) < MIN_SPIKE_SAMPLES:
            continue
        before, after = np.searchsorted(base_starts, (spike[0], spike[-1] + 1)).tolist()
        if min(before - first, len(call.sequence) - after) < MIN_CHILD_BASES:
            continue
        clear = np.count_nonzero(called[spike] > clear_level) >= CLEAR_SAMPLES
        if (
            clear
            or (rules.long_openings and len(spike) >= LONG_SAMPLES)
            or front_adapter_end(call.sequence[after : after + RAPID_REACH])
        ):
            spans.append((first, before, int(spike[0]) // call.stride))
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
