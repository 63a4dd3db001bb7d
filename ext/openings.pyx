"""Finds where the pore stood open within reads, as it does between two molecules."""

import numpy as np

from libc.stdint cimport int16_t, int64_t

include "vector.pxi"

cdef enum:
    STRETCH = 256
    GAP = 200  # Open-pore samples closer than this belong to one opening.
    FEWEST_SAMPLES = 2


cdef vectorised _skip_low(const int16_t* signal, Py_ssize_t end, int threshold, Py_ssize_t* at) noexcept nogil:
    """Moves `at` to the next sample above `threshold`, or else to `end`."""
    cdef Py_ssize_t i, place = at[0]
    cdef int16_t highest
    while place + STRETCH <= end:
        highest = signal[place]
        for i in range(STRETCH):
            highest = max(highest, signal[place + i])
        if highest > threshold:
            break
        place += STRETCH
    while place < end and signal[place] <= threshold:
        place += 1
    at[0] = place


def find_openings(const int16_t[::1] signal, const int64_t[:, :] bounds, const double[:, :] levels):
    cdef list found = []
    cdef const int16_t* read
    cdef Py_ssize_t row, at, first, last, end, samples, clear
    cdef int threshold
    if levels.shape[0] != bounds.shape[0]:
        raise ValueError("the levels are not the reads'")
    with nogil:
        for row in range(bounds.shape[0]):
            if not 0 <= bounds[row, 0] <= bounds[row, 1] <= signal.shape[0]:
                raise ValueError("a read lies outside the signal")
            read, at, end = &signal[bounds[row, 0]], 0, bounds[row, 1] - bounds[row, 0]
            threshold = <int>min(max(levels[row, 0], -65536), 65536)
            while at < end:
                _skip_low(read, end, threshold, &at)
                first, last, samples, clear = at, at, 0, 0
                while at < end and at - last <= GAP:
                    if read[at] > threshold:
                        last, samples, clear = at, samples + 1, clear + (read[at] > levels[row, 1])
                    at += 1
                if samples >= FEWEST_SAMPLES:
                    with gil:
                        found.append((row, first, last + 1, samples, clear))
    return np.array(found, np.int64).reshape(-1, 5)
