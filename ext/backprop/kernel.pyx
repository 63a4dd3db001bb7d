"""Loops for one window's [frames, channels] arrays. Both sizes are multiples of 16.

An array may be a view whose rows lie apart, or overlap, if each row is contiguous.
"""

import numpy as np

from libc.math cimport copysignf, fabsf, sqrtf
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free

include "../vector.pxi"

cdef extern from "immintrin.h" nogil:
    ctypedef struct Floats "__m256":
        pass
    ctypedef struct Words "__m256i":
        pass
    Floats load "_mm256_loadu_ps"(const float*)
    void store "_mm256_storeu_ps"(float*, Floats)
    Floats floats_of "_mm256_set1_ps"(float)
    Floats add "_mm256_add_ps"(Floats, Floats)
    Floats multiply_add "_mm256_fmadd_ps"(Floats, Floats, Floats)
    Floats to_floats "_mm256_cvtepi32_ps"(Words)
    Words rounded "_mm256_cvtps_epi32"(Floats)
    Words words_of "_mm256_set1_epi32"(int)
    Words add_words "_mm256_add_epi32"(Words, Words)
    Words pair_products "_mm256_madd_epi16"(Words, Words)
    Words shifted_up "_mm256_slli_epi32"(Words, int)
    Words blend_halves "_mm256_blend_epi16"(Words, Words, int)
    Words narrowed "_mm256_packs_epi32"(Words, Words)
    Words permute_quarters "_mm256_permute4x64_epi64"(Words, int)
    void* aligned_memory "_mm_malloc"(size_t, size_t)

cdef extern from *:
    """
    #define ONE 1.0f
    static float EXP_LIMIT = 40;  /* For a constant, GCC would branch. */
    """
    const float ONE, EXP_LIMIT  # Cython's literals are doubles, which would halve the speed.

cdef enum:
    WIDE = 16  # The products' tiles are TALL rows of two vectors.
    TALL = 4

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


include "products.pxi"
include "sparse.pxi"
include "attention.pxi"
include "pointwise.pxi"
