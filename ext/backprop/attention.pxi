# Attention inside blocks of frames. Each frame's row has all heads' queries, then their keys,
# then their values. Part of kernel.pyx.

cdef inline Grid _part(
    Grid whole, Py_ssize_t row, Py_ssize_t column, Py_ssize_t rows, Py_ssize_t columns
) noexcept nogil:
    return Grid(_at(whole, row, column), rows, columns, whole.stride)


cdef enum:
    ROWS = LANES // 2  # of a tile here. Each row takes a general register for its address.


cdef inline void _product(Grid out, Grid left, bint left_transposed, Grid right) noexcept nogil:
    cdef Floats[ROWS][PARTS] sums
    cdef Floats factor
    cdef Py_ssize_t row, column, inner, down, part
    for row from 0 <= row < out.rows by ROWS:
        for column from 0 <= column < out.columns by WIDE:
            for down in range(ROWS):
                for part in range(PARTS):
                    sums[down][part] = floats_of(0)
            for inner in range(right.rows):
                for down in range(ROWS):
                    factor = floats_of(
                        _at(left, inner, row + down)[0] if left_transposed
                        else _at(left, row + down, inner)[0])
                    for part in range(PARTS):
                        sums[down][part] = multiply_add(
                            factor, load(_at(right, inner, column + LANES * part)), sums[down][part])
            for down in range(ROWS):
                for part in range(PARTS):
                    store(_at(out, row + down, column + LANES * part), sums[down][part])


cdef inline Grid _transposed(Grid values, float* room) noexcept nogil:
    cdef Py_ssize_t row, column, down
    for row from 0 <= row < values.rows by 4:
        for column in range(values.columns):
            for down in range(4):
                room[column * values.rows + row + down] = _at(values, row + down, column)[0]
    return Grid(room, values.columns, values.rows, values.rows)


cdef inline void _softmax(floats_out scores, floats_in bias, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef float top = scores[0] + bias[0], total = 0
    for i in range(count):
        scores[i] += bias[i]
        top = max(top, scores[i])
    for i in range(count):
        scores[i] = fast_exp(max(scores[i] - top, -EXP_LIMIT))
        total += scores[i]
    total = ONE / total
    for i in range(count):
        scores[i] *= total


cdef inline void _softmax_gradient(
    floats_out gradient, floats_in shares, floats_out bias_gradient, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float mean = 0
    for i in range(count):
        mean += gradient[i] * shares[i]
    for i in range(count):
        gradient[i] = shares[i] * (gradient[i] - mean)
        bias_gradient[i] += gradient[i]


cdef Py_ssize_t _head_width(Grid projected, Py_ssize_t heads, Py_ssize_t span) except -1:
    if projected.columns % (3 * heads * WIDE) or span % WIDE or projected.rows % span:
        raise ValueError("the heads or the span do not fit the frames")
    return projected.columns // (3 * heads)


def attend(float[:, :] projected, const float[:, :, ::1] bias):
    """`bias` is [heads, span, span]. Gives the mixed values, and each frame's shares of them."""
    cdef Grid rows = _grid(projected), square
    cdef Py_ssize_t heads = bias.shape[0], span = bias.shape[1], first, head, column, row
    cdef Py_ssize_t width = _head_width(rows, heads, span), channels = heads * width
    results = [empty(rows.rows, heads * size) for size in (width, span)]
    cdef Grid mixed = _grid(results[0]), shares = _grid(results[1])
    cdef float[::1] room = empty(1, span * width)[0]
    with nogil:
        for first in range(rows.rows // span):
            first *= span
            for head in range(heads):
                column, square = head * width, _part(shares, first, head * span, span, span)
                _product(
                    square, _part(rows, first, column, span, width), False,
                    _transposed(_part(rows, first, channels + column, span, width), &room[0]))
                for row in range(span):
                    _softmax(_at(square, row, 0), &bias[head, row, 0], span)
                _product(
                    _part(mixed, first, column, span, width), square, False,
                    _part(rows, first, 2 * channels + column, span, width))
    return results


def attend_backward(
    float[:, :] gradient, float[:, :] projected, float[:, :] saved_shares,
    float[:, :, ::1] bias_gradient,
):
    """Adds to `bias_gradient`, and gives the gradient of `projected`."""
    cdef Grid rows = _grid(projected), square, mixed
    cdef Py_ssize_t heads = bias_gradient.shape[0], span = bias_gradient.shape[1]
    cdef Py_ssize_t width = _head_width(rows, heads, span), channels = heads * width
    cdef Py_ssize_t first, head, query, key, value, row
    cdef Grid given = _sized(gradient, rows.rows, channels)
    cdef Grid shares = _sized(saved_shares, rows.rows, heads * span)
    result = empty(rows.rows, rows.columns)
    cdef float[::1] room = empty(1, span * (width + span))[0]
    cdef Grid out = _grid(result), scores = Grid(&room[span * width], span, span, span)
    with nogil:
        for first in range(rows.rows // span):
            first *= span
            for head in range(heads):
                query = head * width
                key, value = query + channels, query + 2 * channels
                square = _part(shares, first, head * span, span, span)
                mixed = _part(given, first, query, span, width)
                _product(_part(out, first, value, span, width), square, True, mixed)
                _product(
                    scores, mixed, False,
                    _transposed(_part(rows, first, value, span, width), &room[0]))
                for row in range(span):
                    _softmax_gradient(
                        _at(scores, row, 0), _at(square, row, 0), &bias_gradient[head, row, 0], span)
                _product(
                    _part(out, first, query, span, width), scores, False,
                    _part(rows, first, key, span, width))
                _product(
                    _part(out, first, key, span, width), scores, True,
                    _part(rows, first, query, span, width))
    return result
