"""The forward pass of `network/rescaler.py`, which a runtime's overhead would make four times slower."""

import numpy as np

from libc.math cimport expf, logf, tanhf
from libc.stdint cimport int16_t

include "vector.pxi"

cdef extern from *:
    """
    typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
    static const eight NONE;
    """
    # Eight patches, which C works on lane by lane.
    ctypedef float eight
    const eight NONE

cdef enum:
    PATCH_STRIDE = 8
    PATCH_SAMPLES = 16
    HIDDEN = 32
    FOUND = 9  # a patch's weight, then its clues
    PRIOR_PATCHES = 10
    BLOCK = 16  # patches that are worked on at once
    CHAINS = 4

SHAPES = [
    (HIDDEN, PATCH_SAMPLES), (HIDDEN, HIDDEN), (HIDDEN, HIDDEN), (FOUND, HIDDEN), (HIDDEN, FOUND),
    (2, HIDDEN)]


cdef inline const float* _layer(
    floats_out out, floats_in values, const float* weights, int outputs, int inputs, float floor
) noexcept nogil:
    """Each row of weights begins with its bias. Gives the next layer's."""
    cdef eight[CHAINS] left, right
    cdef int group, chain, i
    for group in range((outputs + CHAINS - 1) // CHAINS):
        for chain in range(CHAINS):
            left[chain] = right[chain] = NONE + weights[chain * (inputs + 1)]
        for i in range(inputs):
            for chain in range(CHAINS):
                left[chain] += weights[chain * (inputs + 1) + 1 + i] * (<const eight*>values)[2 * i]
                right[chain] += weights[chain * (inputs + 1) + 1 + i] * (<const eight*>values)[2 * i + 1]
        for chain in range(CHAINS):
            (<eight*>out)[2 * (group * CHAINS + chain)] = left[chain]
            (<eight*>out)[2 * (group * CHAINS + chain) + 1] = right[chain]
        weights += CHAINS * (inputs + 1)
    for i in range(outputs * BLOCK):
        out[i] = max(out[i], floor)
    return weights


cdef vectorised _correct(
    const float* weights, const int16_t* signal, int patches, float shift, float scale, float limit,
    float* result,
) noexcept nogil:
    cdef float[HIDDEN * BLOCK] a, b
    cdef float[FOUND * BLOCK] sums
    cdef float[BLOCK] trust
    cdef int[PATCH_SAMPLES * BLOCK] raw
    cdef const float* rest = weights
    cdef const int16_t* patch
    cdef int block, lane, i
    cdef float total, gain = 1 / scale
    for i in range(FOUND * BLOCK):
        sums[i] = 0
    for block in range((patches + BLOCK - 1) // BLOCK):
        for lane in range(BLOCK):
            patch = signal + min(block * BLOCK + lane, patches - 1) * PATCH_STRIDE
            for i in range(PATCH_SAMPLES):
                raw[i * BLOCK + lane] = patch[i]
        for i in range(PATCH_SAMPLES * BLOCK):
            a[i] = min(max((raw[i] - shift) * gain, -limit), limit)
        rest = _layer(b, a, weights, HIDDEN, PATCH_SAMPLES, 0)
        rest = _layer(a, b, rest, HIDDEN, HIDDEN, 0)
        rest = _layer(b, a, rest, HIDDEN, HIDDEN, 0)
        rest = _layer(a, b, rest, FOUND, HIDDEN, -1e30)
        for lane in range(BLOCK):
            trust[lane] = <float>(block * BLOCK + lane < patches) / (
                1 + fast_exp(-min(max(a[lane], <float>-60), <float>60)))
            sums[lane] += trust[lane]
        for i in range(1, FOUND):
            for lane in range(BLOCK):
                sums[i * BLOCK + lane] += trust[lane] * a[i * BLOCK + lane]
    # From here on, only the first lane counts.
    for i in range(FOUND):
        for lane in range(1, BLOCK):
            sums[i * BLOCK] += sums[i * BLOCK + lane]
    total = sums[0] + PRIOR_PATCHES
    for i in range(1, FOUND):
        sums[(i - 1) * BLOCK] = sums[i * BLOCK] / total
    sums[(FOUND - 1) * BLOCK] = logf(total / 100)
    rest = _layer(a, sums, rest, HIDDEN, FOUND, -1e30)
    for i in range(HIDDEN):
        a[i * BLOCK] /= 1 + expf(-a[i * BLOCK])
    _layer(b, a, rest, 2, HIDDEN, -1e30)
    for i in range(2):
        result[i] = <float>0.5 * tanhf(b[i * BLOCK] / 5)


cdef class Rescaler:
    cdef float[::1] weights

    def __init__(self, layers):
        if [(len(bias), weight.size // len(bias)) for weight, bias in layers] != SHAPES:
            raise ValueError("its layers are not a rescaler's")
        rows = (np.column_stack([bias, weight.reshape(len(bias), -1)]) for weight, bias in layers)
        self.weights = np.concatenate(
            [np.pad(each, ((0, (CHAINS - len(each) % CHAINS) % CHAINS), (0, 0))).ravel() for each in rows], dtype=np.float32)

    def __call__(self, const int16_t[::1] signal, float shift, float scale, float limit):
        cdef float[2] result
        if signal.shape[0] < PATCH_SAMPLES:
            raise ValueError("the signal is shorter than a patch")
        cdef int patches = (signal.shape[0] - PATCH_SAMPLES) // PATCH_STRIDE + 1
        with nogil:
            _correct(&self.weights[0], &signal[0], patches, shift, scale, limit, result)
        return result[0], result[1]
