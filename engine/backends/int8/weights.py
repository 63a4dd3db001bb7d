"""Quantises a matrix to 8 bits, and lays it out for an instruction set's dot product."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

QUAD = 4
"""Channels that one lane multiplies at once."""
MIDDLE = 64
"""Activations are 7-bit codes, and count from this one: from -64 to 63."""
LONGEST_RUN = 16
HALF_LIMIT = (2**15 - 1) // MIDDLE
"""AVX2 sums two weights of each quad in 16 bits, over a run of quads. While their magnitudes add up
to no more than this, no input can overflow that sum. All instruction sets get the same weights."""
DAMPING = 1e-3

Array = NDArray[Any]


@dataclass(frozen=True)
class Matrix:
    """As `ext/fused/product.pxi` describes it."""

    words: NDArray[np.uint32]
    terms: NDArray[np.float32]
    quads: int
    run: int


def _run_length(quads: int) -> int:
    runs = -(-quads // LONGEST_RUN)
    return -(-quads // runs)


def _half_sums(values: Array, run: int) -> Array:
    """From [outputs, inputs] to [outputs, runs, 2]."""
    pairs = (values[:, ::2] + values[:, 1::2]).reshape(len(values), -1, 2)
    return np.add.reduceat(pairs, np.arange(0, pairs.shape[1], run), axis=1)


def _feedback(inputs: Array) -> Array:
    """Row n: how to share out the rounding error of weight n among the later weights, so that it
    cancels as far as their inputs go together. This is GPTQ's rule."""
    moments = inputs.T @ inputs
    moments += np.eye(len(moments)) * (DAMPING * moments.diagonal().mean() + 1e-12)
    factor = np.linalg.cholesky(np.linalg.inv(moments)).T
    return factor / factor.diagonal()[:, None]


def _rounded(weights: Array, feedback: Array | None) -> Array:
    if feedback is None:
        return np.rint(weights)
    columns = weights.T.astype(np.float64)
    errors = np.zeros_like(columns)
    for number, column in enumerate(columns):
        column -= feedback[:number, number] @ errors[:number]
        errors[number] = column - np.rint(column)
    return np.rint(columns.T)


def quantise_weights(weights: Array, inputs: Array | None = None) -> tuple[Array, Array]:
    """Whole numbers, and each output's unit. `inputs` are typical ones, [examples, inputs]."""
    feedback = None if inputs is None else _feedback(inputs)
    run, sizes = _run_length(weights.shape[1] // QUAD), np.abs(weights)
    units = np.maximum(sizes.max(1) / 127, _half_sums(sizes, run).max((1, 2)) / HALF_LIMIT) + 1e-20
    codes = np.empty_like(weights)
    rows = np.arange(len(weights))
    # Rounding may take a weight or a sum over its limit.
    while len(rows):
        codes[rows] = _rounded(weights[rows] / units[rows, None], feedback)
        sizes = np.abs(codes[rows])
        rows = rows[(_half_sums(sizes, run).max((1, 2)) > HALF_LIMIT) | (sizes.max(1) > 127)]
        units[rows] *= 1.02
    return codes.astype(np.int32), units


def pack_matrix(
    weights: Array, bias: Array | float, kernel: Any, inputs: Array | None = None
) -> Matrix:
    """`weights` is [outputs, inputs], and the inputs are a multiple of four."""
    codes, units = quantise_weights(np.asarray(weights, np.float32), inputs)
    terms = np.empty((len(codes), 3), np.float32)
    terms[:, 0], terms[:, 1], terms[:, 2] = units, units * codes.sum(1), bias
    quads, group = codes.shape[1] // QUAD, kernel.GROUP_OUTPUTS
    codes = np.concatenate([codes, np.zeros((-len(codes) % group, codes.shape[1]), np.int32)])
    # The dot product takes codes from 0 up, so each sum starts by making up for that.
    if kernel.SUMS_IN_HALVES:
        run = _run_length(quads)
        starts = (-MIDDLE * _half_sums(codes, run)).astype(np.int16).view(np.uint32)[..., 0]
    else:
        run = quads
        starts = (-MIDDLE * codes.sum(1, keepdims=True)).astype(np.int32).view(np.uint32)
    rows = np.insert(codes.astype(np.int8).view(np.uint32), np.arange(0, quads, run), starts, 1)
    words = rows.reshape(-1, group, rows.shape[1]).transpose(0, 2, 1)
    return Matrix(np.ascontiguousarray(words), terms, quads, run)
