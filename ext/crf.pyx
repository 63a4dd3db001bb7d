"""Forward and backward passes over CTC-CRF scores, for decoding and for the loss.

A frame's scores are [move, state]. Move 0 stays; move 1 + b emits base b and leads from
state s to b * states / 4 + s / 4. Scores lie within +-5, so the passes run on weights
rescaled each frame, with no logarithms.
"""

import numpy as np

from libc.math cimport log
from libc.stdint cimport int32_t

include "vector.pxi"

cdef enum:
    MAX_STATES = 1024
    LANES = 16


cdef inline float _sum(floats_in values, int count) noexcept nogil:
    cdef float[LANES] partial
    cdef int i, lane
    for lane in range(LANES):
        partial[lane] = 0
    for i in range(count // LANES):
        for lane in range(LANES):
            partial[lane] += values[i * LANES + lane]
    for lane in range(8):
        partial[lane] += partial[lane + 8]
    for lane in range(4):
        partial[lane] += partial[lane + 4]
    return (partial[0] + partial[2]) + (partial[1] + partial[3])


cdef inline float _step_back(
    floats_in scores, floats_out moves, floats_out later, int states
) noexcept nogil:
    """Write P(move | state), move `later` one frame back, and return what it was divided by."""
    cdef float[MAX_STATES] total
    cdef float[5 * MAX_STATES] target
    cdef int i, move
    for i in range(states):
        target[i] = later[i]
    for i in range(states):
        target[states + 4 * i] = later[i]
        target[states + 4 * i + 1] = later[i]
        target[states + 4 * i + 2] = later[i]
        target[states + 4 * i + 3] = later[i]
    for i in range(5 * states):
        moves[i] = fast_exp(scores[i]) * target[i]
    for i in range(states):
        total[i] = (moves[i] + moves[states + i] + moves[2 * states + i]) + (
            moves[3 * states + i] + moves[4 * states + i])
    cdef float scale = _sum(total, states)
    cdef float inverse = <float>1 / scale
    for i in range(states):
        later[i] = total[i] * inverse
        total[i] = <float>1 / total[i]
    for move in range(5):
        for i in range(states):
            moves[move * states + i] *= total[i]
    return scale


cdef inline void _step_forward(floats_out moves, floats_out occupancy, int states) noexcept nogil:
    """Turn P(move | state) into P(move, state), and move `occupancy` one frame on."""
    cdef int i, move
    for move in range(5):
        for i in range(states):
            moves[move * states + i] *= occupancy[i]
    for i in range(states):
        # The floor keeps clear of subnormal numbers, which are slow.
        occupancy[i] = max(<float>1e-15, moves[i] + (
            (moves[states + 4 * i] + moves[states + 4 * i + 1])
            + (moves[states + 4 * i + 2] + moves[states + 4 * i + 3])))


cdef inline double _passes(
    const float* scores, float* posterior, Py_ssize_t frames, int states
) noexcept nogil:
    cdef float[MAX_STATES] weights
    cdef Py_ssize_t frame, row = 5 * states
    cdef double log_total = 0, total = states
    for frame in range(states):
        weights[frame] = <float>1 / states
    for frame in range(frames - 1, -1, -1):
        total *= _step_back(scores + frame * row, posterior + frame * row, weights, states)
        if not 1e-200 < total < 1e200:
            log_total += log(total)
            total = 1
    for frame in range(frames):
        _step_forward(posterior + frame * row, weights, states)
    return log_total + log(total)


cdef vectorised _posterior(
    const float* scores, float* posterior, Py_ssize_t frames, int states, double* log_total
) noexcept nogil:
    # A literal count lets the compiler unroll the loops for the usual size.
    if states == 64:
        log_total[0] = _passes(scores, posterior, frames, 64)
    else:
        log_total[0] = _passes(scores, posterior, frames, states)


cdef int _count_states(Py_ssize_t scores_per_frame) except -1:
    if scores_per_frame not in (80, 320, 1280, 5120):
        raise ValueError(f"{scores_per_frame} scores a frame do not make a CRF of 2 to 5 bases")
    return scores_per_frame // 5


def move_posterior(const float[:, ::1] scores, float[:, ::1] posterior):
    cdef int states = _count_states(scores.shape[1])
    cdef double log_total
    if posterior.shape[0] != scores.shape[0] or posterior.shape[1] != scores.shape[1]:
        raise ValueError("scores and posterior differ in shape")
    with nogil:
        _posterior(&scores[0, 0], &posterior[0, 0], scores.shape[0], states, &log_total)
    return log_total


cdef double _subtract_label(
    const float[:, ::1] scores,
    const int32_t[::1] stay,
    const int32_t[::1] emit,
    const int32_t[::1] least,
    const int32_t[::1] most,
    double[:, ::1] forward,
    double[:, ::1] backward,
    float[:, ::1] gradient,
) noexcept nogil:
    """Take the label's move posterior from `gradient`; return the log of its paths' weight."""
    cdef Py_ssize_t frames = scores.shape[0], t, n
    cdef double total, staying, emitting, log_total = 0
    for n in range(least[0], most[0] + 1):
        forward[0, n] = 1
    for t in range(frames):
        total = 0
        for n in range(least[t + 1], most[t + 1] + 1):
            staying = emitting = 0
            if least[t] <= n <= most[t]:
                staying = forward[t, n] * fast_exp(scores[t, stay[n]])
            if least[t] < n <= most[t] + 1:
                emitting = forward[t, n - 1] * fast_exp(scores[t, emit[n - 1]])
            forward[t + 1, n] = staying + emitting
            total += staying + emitting
        log_total += log(total)
        if not total > 0:
            return log_total
        for n in range(least[t + 1], most[t + 1] + 1):
            forward[t + 1, n] /= total
        backward[2, t] = total
    for n in range(least[frames], most[frames] + 1):
        backward[frames % 2, n] = 1
    for t in range(frames - 1, -1, -1):
        for n in range(least[t], most[t] + 1):
            staying = emitting = 0
            if least[t + 1] <= n <= most[t + 1]:
                staying = backward[1 - t % 2, n] * fast_exp(scores[t, stay[n]]) / backward[2, t]
                gradient[t, stay[n]] -= <float>(forward[t, n] * staying)
            if least[t + 1] <= n + 1 <= most[t + 1]:
                emitting = backward[1 - t % 2, n + 1] * fast_exp(scores[t, emit[n]]) / backward[2, t]
                gradient[t, emit[n]] -= <float>(forward[t, n] * emitting)
            backward[t % 2, n] = staying + emitting if forward[t, n] > 0 else 0
    return log_total


def loss_and_gradient(
    const float[:, :, ::1] scores,
    const int32_t[:, ::1] stay,
    const int32_t[:, ::1] emit,
    const int32_t[:, ::1] least,
    const int32_t[:, ::1] most,
):
    cdef Py_ssize_t window, windows = scores.shape[0], frames = scores.shape[1]
    cdef int states = _count_states(scores.shape[2])
    if np.min(least) < 0 or np.max(most) >= stay.shape[1] or least.shape[1] != frames + 1:
        raise ValueError("the band does not fit the labels and frames")
    losses = np.empty(windows, np.float32)
    gradients = np.empty((windows, frames, 5 * states), np.float32)
    cdef float[::1] loss = losses
    cdef float[:, :, ::1] gradient = gradients
    cdef double[:, ::1] forward = np.empty((frames + 1, stay.shape[1]))
    # Two alternating rows of backward weights, and a row of the forward pass's scales.
    cdef double[:, ::1] backward = np.empty((3, max(frames, stay.shape[1])))
    cdef double log_total
    with nogil:
        for window in range(windows):
            _posterior(&scores[window, 0, 0], &gradient[window, 0, 0], frames, states, &log_total)
            loss[window] = <float>(log_total - _subtract_label(
                scores[window], stay[window], emit[window], least[window], most[window],
                forward, backward, gradient[window]))
    return losses, gradients
