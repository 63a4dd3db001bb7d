"""A model's rule for the lengths of homopolymers, which are runs of one base."""

import math
from dataclasses import dataclass
from typing import Any

SHORTEST_STEP = 0.1


@dataclass(frozen=True)
class RunLengths:
    """A run gains its n-th base beyond the shortest when its extension, the further bases that
    the posterior expects, reaches `offset + n * step`."""

    offset: float
    steps: tuple[float, ...]
    """For A, C, G and T."""

    @classmethod
    def from_dict(cls, table: dict[str, Any]) -> "RunLengths":
        offset, steps = float(table["offset"]), tuple(map(float, table["steps"]))
        if not (len(steps) == 4 and math.isfinite(offset) and abs(offset) <= 10):
            raise ValueError("[homopolymers] needs an offset from -10 to 10, and four steps")
        if not all(step >= SHORTEST_STEP for step in steps):
            raise ValueError(f"each step of [homopolymers] must be {SHORTEST_STEP} or more")
        return cls(offset, steps)
