"""From a checkpoint, ours or another basecaller's, to a checked model folder."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Exported:
    name: str
    distance: float | None = None
    """Between the graph's posteriors and PyTorch's, for a network of our own."""
    identities: dict[str, float] = field(default_factory=dict)
    """On the validation windows, by precision: FP32's, the graph's, and the fused kernel's."""
