"""The shape of a network, and the named presets."""

from dataclasses import dataclass
from typing import Any, Literal

BAND_FRAMES = 16
"""Frames in one block of the banded convolution."""


@dataclass(frozen=True)
class NetworkConfig:
    width: int
    kernels: tuple[int, ...]
    """One block for each entry, with a convolution of that many taps."""
    stem: Literal["paper", "strided"] = "strided"
    stride: int = 5
    attention_heads: int = 2
    span: int = 32
    """Frames that attend to each other; 0 is the whole window, with sinusoidal positions."""
    convolution: Literal["dynamic", "lightweight"] = "dynamic"
    convolution_heads: int = 2
    tap_softmax: bool = False
    ffn_kernel: int = 5
    """Taps of the depthwise convolution inside the FFN; 0 leaves it out."""
    head: Literal["ctc", "crf"] = "crf"
    history: int = 3
    """Bases in a CRF state."""
    dropout: float = 0.0

    def __post_init__(self) -> None:
        rules = {
            "stem is 'paper' or 'strided'": self.stem in ("paper", "strided"),
            "convolution is 'dynamic' or 'lightweight'": self.convolution
            in ("dynamic", "lightweight"),
            "head is 'ctc' or 'crf'": self.head in ("ctc", "crf"),
            "the paper's stem has a stride of 4": self.stem != "paper" or self.stride == 4,
            "half the width divides by both head counts": all(
                heads > 0 and self.width % (2 * heads) == 0
                for heads in (self.attention_heads, self.convolution_heads)
            ),
            "kernels are odd": all(size % 2 for size in (*self.kernels, self.ffn_kernel or 1)),
            f"span is a multiple of {BAND_FRAMES}": self.span % BAND_FRAMES == 0,
            "history is 2 to 5": 2 <= self.history <= 5,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"the network settings break a rule: {rule}")

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "NetworkConfig":
        return cls(**{**settings, "kernels": tuple(settings["kernels"])})

    @property
    def scores_per_frame(self) -> int:
        return 5 * 4**self.history if self.head == "crf" else 5

    @property
    def length_step(self) -> int:
        """A window's length in samples is a multiple of this."""
        return self.stride * max(self.span, BAND_FRAMES)


PRESETS = {
    "paper": NetworkConfig(
        width=512,
        kernels=(3, 5, 7, 31, 31, 31),
        stem="paper",
        stride=4,
        attention_heads=4,
        span=0,
        convolution_heads=4,
        tap_softmax=True,
        ffn_kernel=0,
        head="ctc",
        dropout=0.1,
    ),
    "fast": NetworkConfig(width=128, kernels=(5, 9, 9, 15, 9, 9)),
    "hac": NetworkConfig(
        width=192,
        kernels=(5, 9, 9, 15, 9, 9, 15, 9, 9),
        attention_heads=3,
        convolution_heads=3,
        history=4,
    ),
}
