"""What a model asks of the raw signal: how it is scaled, trimmed, clipped and split."""

from dataclasses import dataclass

QUANTILE, MED_MAD, PICOAMPS = "quantile", "med_mad", "pa"
SCALINGS = QUANTILE, MED_MAD
"""Those of our own models. The median moves with a read's composition twice as far as the outer
quantiles do, and five times as far on R10.4.1, so training uses quantiles."""
SIGNAL_LIMIT = 5.0
"""DNA stays within 3, and spikes would overflow FP16."""
OPEN_PORE_LEVEL = 4.5


@dataclass(frozen=True)
class Quantiles:
    """With a and b the raw signal at two quantiles: shift by a share of a + b, and scale by a
    share of b - a."""

    low: float
    high: float
    shift_share: float
    scale_share: float


@dataclass(frozen=True)
class SignalRules:
    """Levels are in the units of the scaled signal."""

    scaling: str = QUANTILE
    quantiles: Quantiles | None = None
    """For `QUANTILE`, in place of our own."""
    standard: tuple[float, float] = (0.0, 1.0)
    """For `PICOAMPS`: the current that becomes 0, and the step in it that becomes 1."""
    limit: float = SIGNAL_LIMIT
    """The signal is clipped to this on either side."""
    open_pore: float = OPEN_PORE_LEVEL
    """Signal above this is trimmed from a read's ends, and may split the read within."""
    clear_opening: float = 6.0
    """A short opening above this is a strand's end, even if no adapter can be made out."""
    long_openings: bool = True
    """Whether a long one is so too, though it is only above `open_pore`."""
    mirrored: bool = False
    """Whether a short window is padded with its mirror image, and not with a flat level. A GPU's
    windows are of one length, and an LSTM that begins in flat signal gets a tenth of it wrong."""
