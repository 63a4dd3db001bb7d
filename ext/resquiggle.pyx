"""Ties a sequence to its signal with a Viterbi search in a band that follows the best path."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t

include "vector.pxi"

cdef float IMPOSSIBLE = 1e30

cdef enum:
    MAX_BAND = 512
    STEPS_BETWEEN_SHIFTS = 16


cdef struct Problem:
    const float* observed
    Py_ssize_t steps
    int length, band, starts
    const float* levels
    float toll  # what a step costs on top of its squared error


cdef inline void _advance(
    floats_in previous, floats_in stay_cost, floats_in step_cost,
    floats_out current, uint8_t* stepped, int band,
) noexcept nogil:
    cdef int i
    cdef float staying, stepping
    for i in range(band):
        staying = previous[i] + stay_cost[i]
        stepping = previous[i - 1] + step_cost[i]
        current[i] = min(staying, stepping)
        stepped[i] = stepping < staying


cdef inline void _level_costs(
    float sample, floats_in levels, float toll, floats_out stay_cost, floats_out step_cost, int band
) noexcept nogil:
    cdef int i
    cdef float error
    for i in range(band):
        error = sample - levels[i]
        # Capped, so that a spike or a wrong base cannot drag the path away.
        stay_cost[i] = min(error * error, <float>0.6)
        step_cost[i] = stay_cost[i] + toll


cdef vectorised _search(Problem p, uint8_t* stepped, int32_t* position) noexcept nogil:
    cdef float[4 * MAX_BAND + 2] rows
    cdef float[MAX_BAND] stay_cost, step_cost
    cdef float* previous = rows + 1
    cdef float* current = previous + 2 * MAX_BAND + 1
    cdef Py_ssize_t t
    cdef int i, best = 0, start = 0, shift = 0
    cdef float lowest
    for i in range(4 * MAX_BAND + 2):
        rows[i] = IMPOSSIBLE
    for i in range(p.starts):
        previous[i] = 0
    for t in range(p.steps):
        start += shift
        position[t] = start
        _level_costs(p.observed[t], p.levels + start, p.toll, stay_cost, step_cost, p.band)
        _advance(previous + shift, stay_cost, step_cost, current, stepped + t * p.band, p.band)
        previous, current = current, previous
        shift = 0
        if t % STEPS_BETWEEN_SHIFTS == 0 or t == p.steps - 1:
            best, lowest = 0, previous[0]
            for i in range(p.band):
                if previous[i] < lowest:
                    best, lowest = i, previous[i]
            for i in range(p.band):
                previous[i] -= lowest
            # A wrong path that leads for a while runs ahead, so most of the band lies behind.
            shift = min(best - p.band * 5 // 8, STEPS_BETWEEN_SHIFTS, p.length - p.band - start)
            shift = max(shift, 0)
    best += start
    for t in range(p.steps - 1, -1, -1):
        start = position[t]
        position[t] = best
        best -= stepped[t * p.band + best - start]


cdef _align(Problem p):
    if p.steps == 0 or p.length == 0 or not 1 <= p.band <= MAX_BAND or p.starts < 1:
        raise ValueError(f"needs a signal, a sequence and a band of at most {MAX_BAND}")
    p.band = min(p.band, p.length)
    p.starts = min(p.starts, p.band)
    cdef uint8_t[:, ::1] stepped = np.empty((p.steps, p.band), np.uint8)
    cdef int32_t[::1] position = np.empty(p.steps, np.int32)
    with nogil:
        _search(p, &stepped[0, 0], &position[0])
    return position.base


def align_to_levels(const float[::1] signal, const float[::1] levels, int band, int starts, float toll):
    return _align(Problem(&signal[0], signal.shape[0], levels.shape[0], band, starts, &levels[0], toll))
