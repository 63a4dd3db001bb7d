import numpy as np
from numpy.typing import NDArray

def move_posterior(scores: NDArray[np.float32], posterior: NDArray[np.float32]) -> float:
    """Write each move's probability, [frames, moves], and return the log weight of all paths."""

def loss_and_gradient(
    scores: NDArray[np.float32],
    stay: NDArray[np.int32],
    emit: NDArray[np.int32],
    least: NDArray[np.int32],
    most: NDArray[np.int32],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The arguments are those of `training.losses.Lattice`."""
