# The layer norm and the activations. An activation leaves its slopes in place of its input, so
# that its backward pass is one multiplication. Part of kernel.pyx.

cdef inline float _sigmoid(float value) noexcept nogil:
    return ONE / (ONE + fast_exp(min(max(-value, -EXP_LIMIT), EXP_LIMIT)))


cdef inline float _normalise(
    floats_in values, floats_out normed, Py_ssize_t count, float epsilon
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float mean = 0, squares = 0
    for i in range(count):
        mean += values[i]
    mean /= count
    for i in range(count):
        squares += (values[i] - mean) * (values[i] - mean)
    cdef float gain = ONE / sqrtf(squares / count + epsilon)
    for i in range(count):
        normed[i] = (values[i] - mean) * gain
    return gain


def normalise(float[:, :] values, float epsilon):
    """Gives the frames at a mean of 0 and a variance of 1, and the gain of each."""
    cdef Grid given = _grid(values)
    normed = empty(given.rows, given.columns)
    cdef Grid out = _grid(normed)
    cdef float[::1] gains = np.empty(given.rows, np.float32)
    cdef Py_ssize_t row
    with nogil:
        for row in range(given.rows):
            gains[row] = _normalise(_at(given, row, 0), _at(out, row, 0), given.columns, epsilon)
    return normed, gains


cdef inline void _add_norm_gradient(
    floats_in gradient, floats_in normed, floats_out total, Py_ssize_t count, float gain
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float mean = 0, along = 0
    for i in range(count):
        mean += gradient[i]
        along += gradient[i] * normed[i]
    mean, along = mean / count, along / count
    for i in range(count):
        total[i] += gain * (gradient[i] - mean - along * normed[i])


def add_norm_gradient(
    float[:, :] gradient, float[:, :] normed, const float[::1] gains, float[:, :] total
):
    cdef Grid given = _sized(gradient, gains.shape[0], gradient.shape[1])
    cdef Grid saved = _sized(normed, given.rows, given.columns)
    cdef Grid out = _sized(total, given.rows, given.columns)
    cdef Py_ssize_t row
    with nogil:
        for row in range(given.rows):
            _add_norm_gradient(
                _at(given, row, 0), _at(saved, row, 0), _at(out, row, 0), given.columns, gains[row])


def add_rows(float[:, :] values, float[::1] total):
    cdef Grid given = _sized(values, values.shape[0], total.shape[0])
    cdef Py_ssize_t row, column
    cdef floats_out sums = &total[0]
    with nogil:
        for row from 0 <= row < given.rows by 4:
            for column from 0 <= column < given.columns by LANES:
                store(sums + column, add(load(sums + column), add(
                    add(load(_at(given, row, column)), load(_at(given, row + 1, column))),
                    add(load(_at(given, row + 2, column)), load(_at(given, row + 3, column))))))


cdef inline void _silu(floats_out values, floats_out out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef float share
    for i in range(count):
        share = _sigmoid(values[i])
        out[i] = values[i] * share
        values[i] = share + out[i] * (ONE - share)


def silu(float[:, ::1] values):
    cdef float[:, ::1] out = empty(values.shape[0], values.shape[1])
    with nogil:
        _silu(&values[0, 0], &out[0, 0], values.shape[0] * values.shape[1])
    return out.base


cdef inline void _tanh(
    floats_out values, floats_out out, Py_ssize_t count, float limit
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float share
    for i in range(count):
        share = _sigmoid(values[i] + values[i])
        out[i] = limit * (share + share - ONE)
        values[i] = <float>4 * limit * share * (ONE - share)


def scaled_tanh(float[:, ::1] values, float limit):
    cdef float[:, ::1] out = empty(values.shape[0], values.shape[1])
    with nogil:
        _tanh(&values[0, 0], &out[0, 0], values.shape[0] * values.shape[1], limit)
    return out.base


cdef inline void _gate(
    floats_out values, floats_out gates, floats_out out, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    cdef float share
    for i in range(count):
        share = _sigmoid(gates[i])
        out[i] = values[i] * share
        values[i], gates[i] = share, out[i] * (ONE - share)


def gate(float[:, ::1] halves):
    """Each row's first half, times the sigmoid of its second."""
    cdef Py_ssize_t row, width = halves.shape[1] // 2
    cdef float[:, ::1] out = empty(halves.shape[0], width)
    with nogil:
        for row in range(halves.shape[0]):
            _gate(&halves[row, 0], &halves[row, width], &out[row, 0], width)
    return out.base
