"""Loops for one window's [frames, channels] arrays. Both sizes are multiples of 16.

An array may be a view whose rows lie apart, or overlap, if each row is contiguous.
"""

import numpy as np

from libc.math cimport copysignf, fabsf, sqrtf
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free

include "../vector.pxi"
include "vectors.pxi"

cdef extern from *:
    """
    #define ONE 1.0f
    static float EXP_LIMIT = 40;  /* For a constant, GCC would branch. */
    """
    const float ONE, EXP_LIMIT  # Cython's literals are doubles, which would halve the speed.

cdef struct Grid:
    float* first
    Py_ssize_t rows, columns, stride


cdef Grid _grid(float[:, :] array) except *:
    if array.strides[1] != sizeof(float) or array.shape[0] % WIDE or array.shape[1] % WIDE:
        raise ValueError("rows must be contiguous, and both sizes multiples of 16")
    return Grid(&array[0, 0], array.shape[0], array.shape[1], array.strides[0] // sizeof(float))


cdef Grid _sized(float[:, :] array, Py_ssize_t rows, Py_ssize_t columns) except *:
    if array.shape[0] != rows or array.shape[1] != columns:
        raise ValueError(f"an array is not {rows} by {columns}")
    return _grid(array)


cdef inline float* _at(Grid grid, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return grid.first + row * grid.stride + column


def empty(Py_ssize_t rows, Py_ssize_t columns):
    """It starts on a cache line. In NumPy's own arrays, most vectors would lie across two."""
    cdef float[::1] room = np.empty(rows * columns + WIDE, np.float32)
    cdef Py_ssize_t first = -<size_t>&room[0] % 64 // sizeof(float)
    return room.base[first : first + rows * columns].reshape(rows, columns)


include "products.pxi"
include "sparse.pxi"
include "attention.pxi"
include "pointwise.pxi"
