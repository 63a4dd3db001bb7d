"""The posterior of CTC-CRF scores, for decoding, and the loss with its gradient."""

import numpy as np

from libc.stdint cimport int32_t

include "vector.pxi"
include "crf_passes.pxi"


cdef vectorised _posterior(
    const float* scores, float* posterior, Py_ssize_t frames, int states, double* log_total
) noexcept nogil:
    log_total[0] = crf_passes(scores, posterior, frames, states)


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
