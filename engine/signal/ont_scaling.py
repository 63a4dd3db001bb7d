"""The scalings that ONT's models were trained on. Each starts from our own trimming."""

import numpy as np
from numpy.typing import NDArray

from ...ext.scaling import quantiles
from ..models.signal_rules import Quantiles
from ..reads import Read
from .scaling import Scaling

LEAST_SHIFT, LEAST_SCALE = 10.0, 1.0
SETTLING_SAMPLES = 10
OPEN_PORES, MINION_OPEN_PORE = {"PRO": 199.21, "FLG": 200.0}, 197.61
"""In pA, by a flow cell's product code: the level on which the models' standard rests."""
MOST_DRIFT = 100
OWN_SCALE = 1.07
"""The scale that our own quantiles give R10.4.1 reads, over that of ONT's standard."""


def _drift(read: Read) -> float:
    """How far the read's pore lies above a usual one, in pA. Further off, its level is a fault."""
    if read.open_pore is None:
        return 0.0
    cell = read.run.flow_cell.upper() if read.run else ""
    usual = next((level for code, level in OPEN_PORES.items() if code in cell), MINION_OPEN_PORE)
    return drift if abs(drift := read.open_pore - usual) < MOST_DRIFT else 0.0


def by_current(read: Read, own: Scaling, mean: float, deviation: float) -> Scaling:
    """A read with no usable calibration, such as a bare array, is taken to be a typical one."""
    offset, unit = read.calibration or (0.0, 0.0)
    if 1e-3 < unit < 1e3 and abs(offset) < 1e5:
        shift, scale = (mean + _drift(read)) / unit - offset, deviation / unit
    else:
        shift, scale = own.shift, own.scale / OWN_SCALE
    return Scaling(min(max(own.start, SETTLING_SAMPLES), own.end), own.end, shift, scale)


def by_quantiles(signal: NDArray[np.int16], own: Scaling, rule: Quantiles) -> Scaling:
    low, high = quantiles(signal[own.start : own.end], rule.low, rule.high)
    shift, scale = rule.shift_share * (low + high), rule.scale_share * (high - low)
    return own._replace(shift=max(shift, LEAST_SHIFT), scale=max(scale, LEAST_SCALE))
