# The pieces that mix frames: attention and the convolutions, all in FP32. Each makes CHAINS rows at
# once, so that the CPU has independent sums to work on.

cdef enum:
    CHAINS = 4


cdef inline void combine(
    Rows out, int outputs, const float* starts, Rows rows, int count,
    const float* weights, Py_ssize_t output_step, Py_ssize_t row_step,
) noexcept nogil:
    """Each output is its row of `starts`, if any, plus a weighted sum of the rows."""
    cdef Row[CHAINS] sums
    cdef Row row
    cdef int group, chain, number
    for group in range(outputs // CHAINS):
        for chain in range(CHAINS):
            sums[chain] = load(starts + (group * CHAINS + chain) * TILE) if starts else row_of(0)
        for number in range(count):
            row = load(at(rows, number))
            for chain in range(CHAINS):
                sums[chain] = multiply_add(
                    row, row_of(weights[chain * output_step + number * row_step]), sums[chain])
        for chain in range(CHAINS):
            store(at(out, group * CHAINS + chain), sums[chain])
        weights += CHAINS * output_step


cdef void attend(
    Rows out, Rows queries, Rows keys, Rows values, int channels, int span, const float* bias,
    Rows affinity,
) noexcept nogil:
    """One head, from a tile of queries to the `span` frames at which `keys` and `values` begin."""
    combine(affinity, span, bias, queries, channels, keys.first, 1, keys.stride)
    softmax(affinity, span)
    combine(out, channels, NULL, affinity, span, values.first, values.stride, 1)


cdef void convolve_dynamic(Rows out, Rows values, int channels, Rows taps, int size) noexcept nogil:
    """One head: every frame has its own taps, which all its channels share."""
    cdef Row[CHAINS] sums
    cdef Row weight
    cdef int group, chain, tap
    values = later(values, -(size // 2))
    for group in range(channels // CHAINS):
        for chain in range(CHAINS):
            sums[chain] = row_of(0)
        for tap in range(size):
            weight = load(at(taps, tap))
            for chain in range(CHAINS):
                sums[chain] = multiply_add(weight, load(at(values, chain) + tap), sums[chain])
        for chain in range(CHAINS):
            store(at(out, group * CHAINS + chain), sums[chain])
        values = from_channel(values, CHAINS)


cdef void convolve_depthwise(
    Rows out, Rows values, int channels, const float* taps, int size
) noexcept nogil:
    """`taps` is [1 + size, channels], with the biases first."""
    cdef Row[CHAINS] sums
    cdef int group, chain, tap
    values = later(values, -(size // 2))
    for group in range(channels // CHAINS):
        for chain in range(CHAINS):
            sums[chain] = row_of(taps[chain])
        for tap in range(size):
            for chain in range(CHAINS):
                sums[chain] = multiply_add(
                    row_of(taps[(1 + tap) * channels + chain]), load(at(values, chain) + tap),
                    sums[chain])
        for chain in range(CHAINS):
            store(at(out, group * CHAINS + chain), sums[chain])
        values, taps = from_channel(values, CHAINS), taps + CHAINS
