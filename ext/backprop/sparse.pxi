# The head's backward pass. Few of a frame's moves are likely, so nearly all of its gradient is
# near zero. A small value is kept by chance, and enlarged to match. Part of kernel.pyx.

cdef enum:
    SMALL = 512  # times under the largest


cdef inline bint _any_kept(floats_in values, floats_in chances, float small) noexcept nogil:
    cdef int i, kept = 0
    for i in range(WIDE):
        kept |= not fabsf(values[i]) <= (chances[i] + <float>0.5) * small
    return kept


cdef inline void _add_multiple(
    floats_out total, floats_in values, float factor, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        total[i] += factor * values[i]


def sparse_backward(
    float[:, :] gradient, float[:, :] slopes, float[:, :] inputs, float[:, :] weights,
    float[:, :] weight_gradient, float[::1] bias_gradient,
):
    """Of `inputs @ weights.T + bias`, followed by an activation with those `slopes`."""
    cdef Grid saved = _grid(inputs), given = _sized(gradient, saved.rows, bias_gradient.shape[0])
    cdef Grid gains = _sized(slopes, given.rows, given.columns)
    cdef Grid matrix = _sized(weights, given.columns, saved.columns)
    cdef Grid sums = _sized(weight_gradient, matrix.rows, matrix.columns)
    result = empty(saved.rows, saved.columns)
    result.fill(0)
    cdef Grid out = _grid(result)
    cdef Py_ssize_t row, first, column
    cdef const float* chances
    cdef FloatBits small
    cdef uint32_t random
    cdef float value
    with nogil:
        small.value = _largest(given) / SMALL
        random = small.bits
        for row in range(given.rows):
            for first from 0 <= first < given.columns by WIDE:
                random = random * 1664525u + 1013904223u
                chances = &DITHER[random >> 22]
                if not _any_kept(_at(given, row, first), chances, small.value):
                    continue
                for column in range(first, first + WIDE):
                    value = _at(given, row, column)[0]
                    if fabsf(value) <= (chances[column - first] + <float>0.5) * small.value:
                        continue
                    value = copysignf(max(fabsf(value), small.value), value)
                    value *= _at(gains, row, column)[0]
                    bias_gradient[column] += value
                    _add_multiple(_at(out, row, 0), _at(matrix, column, 0), value, out.columns)
                    _add_multiple(_at(sums, column, 0), _at(saved, row, 0), value, out.columns)
    return result
