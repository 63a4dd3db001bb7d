"""Robust statistics of int16 signal in linear time."""

from libc.stdint cimport int16_t
from libc.stdlib cimport abs, calloc, free
from libc.string cimport memset


cdef int _ranked(const Py_ssize_t* counts, Py_ssize_t rank) noexcept nogil:
    cdef int value = 0
    while rank >= counts[value]:
        rank -= counts[value]
        value += 1
    return value


cdef double _median(const Py_ssize_t* counts, Py_ssize_t total) noexcept nogil:
    return (_ranked(counts, (total - 1) // 2) + _ranked(counts, total // 2)) / 2.0


cdef double _tail(const Py_ssize_t* counts, Py_ssize_t total, int percent) noexcept nogil:
    cdef int below = _ranked(counts, total * (percent - 4) // 100)
    return (below + _ranked(counts, total * (percent + 4) // 100)) / 2.0


def spread(const int16_t[::1] signal):
    cdef Py_ssize_t i, total = signal.shape[0]
    if total == 0:
        return 0.0, 0.0, 0.0, 0.0
    cdef int16_t low = signal[0], high = signal[0]
    cdef int span, doubled_median
    cdef Py_ssize_t* counts
    cdef double mad = 0, lower = 0, upper = 0
    with nogil:
        for i in range(total):
            low = min(low, signal[i])
            high = max(high, signal[i])
        span = high - low + 1
        # Counts of values, then of doubled deviations: a median may end in .5.
        counts = <Py_ssize_t*>calloc(3 * span, sizeof(Py_ssize_t))
        if counts == NULL:
            raise MemoryError
        for i in range(total):
            counts[signal[i] - low] += 1
        doubled_median = <int>(2 * _median(counts, total))
        for i in range(span):
            counts[span + max(2 * i - doubled_median, doubled_median - 2 * i)] += counts[i]
        mad = _median(counts + span, total) / 2
        lower, upper = _tail(counts, total, 10), _tail(counts, total, 90)
        free(counts)
    return low + doubled_median / 2.0, mad, low + lower, low + upper


cdef enum:
    NOISE_SAMPLES = 2000
    LARGEST_STEP = 255
    BLOCK = 40


def noise_level(const int16_t[::1] signal):
    cdef Py_ssize_t[LARGEST_STEP + 1] counts
    cdef Py_ssize_t i, steps = min(signal.shape[0] - 1, NOISE_SAMPLES)
    if steps < 1:
        return 0.0
    memset(counts, 0, sizeof(counts))
    for i in range(steps):
        counts[min(abs(signal[i + 1] - signal[i]), LARGEST_STEP)] += 1
    # Most steps lie within a level, and for Gaussian noise their median is 0.954 deviations.
    return _median(counts, steps) / 0.954


cdef bint _varies(const int16_t* block, double deviation) noexcept nogil:
    cdef long long total = 0, squares = 0
    cdef int i
    for i in range(BLOCK):
        total += block[i]
        squares += block[i] * block[i]
    return BLOCK * squares - total * total > (BLOCK * deviation) ** 2


def flat_length(const int16_t[::1] signal, double deviation):
    cdef Py_ssize_t block, ahead
    cdef int varying
    for block in range(signal.shape[0] // BLOCK - 5):
        if _varies(&signal[block * BLOCK], deviation):
            # One varying block alone is a step between two flat levels.
            varying = 0
            for ahead in range(block + 1, block + 6):
                varying += _varies(&signal[ahead * BLOCK], deviation)
            if varying >= 2:
                return block * BLOCK
    return 0
