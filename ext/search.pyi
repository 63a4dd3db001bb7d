import numpy as np
from numpy.typing import NDArray

KEPT_MOVES: int
CODES_PER_NAT: int
EVEN_CODE: int
ONE_IN: int
QUALITY_SHIFT: int
SHORTEST_SIZED_RUN: int

def search_ctc(
    probabilities: NDArray[np.float32],
    lengths: NDArray[np.int32],
    width: int,
    cut: float,
    bases: NDArray[np.uint8],
    errors: NDArray[np.float32],
) -> None:
    """Write each frame's base (1-4, or 0 for none) and that base's chance of error."""

def search_crf(
    posterior: NDArray[np.float32] | NDArray[np.uint8],
    lengths: NDArray[np.int32],
    width: int,
    cut: float,
    bases: NDArray[np.uint8],
    errors: NDArray[np.float32],
    steady: bool = False,
    paths: int = 0,
    rule: NDArray[np.float32] | None = None,
) -> None:
    """The same, from what `crf.move_posterior` gives, or its best moves as bytes.

    `steady` also weighs a path by the root of each of its states' probability. That favours the
    bases on which many sequences agree, and so makes fewer errors than the likeliest one does.

    With `paths`, which is rounded up to a multiple of 32, the call is then edited towards the
    consensus of that many paths from the posterior. Last, `rule` sizes its long homopolymers: it
    has an offset, and each base's step.
    """

def measure_runs(
    posterior: NDArray[np.float32] | NDArray[np.uint8], bases: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """For one window, at the first frame of each homopolymer that a rule would size: its
    extension, which is how many bases it should have beyond a state's."""

def look_up_qualities(
    errors: NDArray[np.float32],
    lengths: NDArray[np.int32],
    table: NDArray[np.uint8],
    qualities: NDArray[np.uint8],
) -> None:
    """`table` is indexed by an error's bits, shifted right by `QUALITY_SHIFT`."""
