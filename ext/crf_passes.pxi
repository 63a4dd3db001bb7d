# The backward and forward passes of a CTC-CRF, which give each move's probability.
#
# A frame's scores are [move, state]. Move 0 stays; move 1 + b emits base b and leads from state s to
# b * states / 4 + s / 4. Scores lie within +-5, so the passes run on weights rescaled each frame,
# with no logarithms.

from libc.math cimport log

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


cdef inline float _step_back(floats_out moves, floats_out later, int states) noexcept nogil:
    """Turn weights into P(move | state), move `later` one frame back, and return its divisor."""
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
        moves[i] *= target[i]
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
    cdef Py_ssize_t frame, i, row = 5 * states
    cdef double log_total = 0, total = states
    for frame in range(states):
        weights[frame] = <float>1 / states
    for frame in range(frames - 1, -1, -1):
        if scores:
            for i in range(frame * row, (frame + 1) * row):
                posterior[i] = fast_exp(scores[i])
        total *= _step_back(posterior + frame * row, weights, states)
        if not 1e-200 < total < 1e200:
            log_total += log(total)
            total = 1
    for frame in range(frames):
        _step_forward(posterior + frame * row, weights, states)
    return log_total + log(total)


cdef inline double crf_passes(
    const float* scores, float* posterior, Py_ssize_t frames, int states
) noexcept nogil:
    """Gives the log weight of all paths. Without `scores`, `posterior` holds their exponentials."""
    # A literal count lets the compiler unroll the loops for the usual sizes.
    if states == 64:
        return _passes(scores, posterior, frames, 64)
    if states == 256:
        return _passes(scores, posterior, frames, 256)
    return _passes(scores, posterior, frames, states)
