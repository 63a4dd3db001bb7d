"""Copies windows out of a batch's signal."""

from libc.stdint cimport int16_t, int64_t
from libc.string cimport memcpy


def copy_windows(
    const int16_t[::1] signal, const int64_t[:, ::1] table, int16_t[:, ::1] target, bint mirror=False
):
    cdef Py_ssize_t row, at, start, length, width = target.shape[1]
    cdef int16_t padding
    cdef int16_t* window
    if table.shape[0] != target.shape[0] or table.shape[1] != 3:
        raise ValueError("the table does not fit the windows")
    with nogil:
        for row in range(table.shape[0]):
            start, length, padding = table[row, 0], table[row, 1], <int16_t>table[row, 2]
            if not (0 <= start and 0 < length <= min(width, signal.shape[0] - start)):
                raise ValueError("a window lies outside the signal")
            window = &target[row, 0]
            memcpy(window, &signal[start], length * sizeof(int16_t))
            if mirror:
                for at in range(length, width):
                    window[at] = window[2 * length - 1 - at if at < 2 * length else at - 2 * length]
            else:
                for at in range(length, width):
                    window[at] = padding
