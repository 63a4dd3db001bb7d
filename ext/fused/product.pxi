# Quantises each frame to 7 bits by its own range, and multiplies it by a matrix of 8-bit weights.
# Channels come in fours, as four fill a lane.

cdef enum:
    MIDDLE = 64  # Products are taken about this code, which halves their range.

cdef struct Range:
    Row low, high

cdef struct Codes:
    # A frame's channel is `step * (code - MIDDLE) + middle`.
    uint32_t* quads
    Row step, middle

cdef struct Matrix:
    int outputs, quads, run
    # By group of outputs and run of quads: each output's starting sum, then its weights by quad.
    const uint32_t* words
    # For each output: the weights' unit, their sum, and the bias.
    const float* terms


cdef inline Range widened(Range found, Rows rows, int channels) noexcept nogil:
    cdef int quad
    cdef Row a, b, c, d
    for quad in range(channels // 4):
        a, b = load(at(rows, 4 * quad)), load(at(rows, 4 * quad + 1))
        c, d = load(at(rows, 4 * quad + 2)), load(at(rows, 4 * quad + 3))
        found.low = least(found.low, least(least(a, b), least(c, d)))
        found.high = most(found.high, most(most(a, b), most(c, d)))
    return found


cdef inline Range range_of(Rows rows, int channels) noexcept nogil:
    """It includes zero, which bounds the codes' offset."""
    return widened(Range(row_of(0), row_of(1e-12)), rows, channels)


cdef inline void encode(
    Codes* codes, int first_channel, Rows rows, int channels, Range found
) noexcept nogil:
    # Just under 127 steps, as the offset is rounded too.
    cdef Row gain = divide(row_of(126.99), subtract(found.high, found.low))
    cdef Row zero = multiply_add(subtract(row_of(0), found.low), gain, row_of(ROUNDER))
    cdef uint32_t* quads = codes.quads + first_channel // 4 * TILE
    cdef Words quad
    cdef int number, byte
    for number in range(channels // 4):
        quad = words_of(-(ROUNDER_BITS + (ROUNDER_BITS << 8)))
        for byte in range(4):
            quad = add_shifted(
                quad, bits_of(multiply_add(load(at(rows, 4 * number + byte)), gain, zero)), 8 * byte)
        store_words(quads + number * TILE, quad)
    codes.step = divide(row_of(1), gain)
    codes.middle = multiply(subtract(row_of(ROUNDER + MIDDLE), zero), codes.step)


cdef void quantise(Codes* codes, Rows rows, int channels) noexcept nogil:
    encode(codes, 0, rows, channels, range_of(rows, channels))


cdef struct Norm:
    Row mean, gain


cdef void measure_norm(Norm* norm, Rows rows, int channels, int width, float epsilon) noexcept nogil:
    """Of the `channels`, all but `width` are padding, and zero."""
    cdef Row[2] sums, squares
    cdef Row value, share = row_of(<float>1 / width)
    cdef int pair, side
    for side in range(2):
        sums[side] = squares[side] = row_of(0)
    for pair in range(channels // 2):
        for side in range(2):
            value = load(at(rows, 2 * pair + side))
            sums[side] = add(sums[side], value)
            squares[side] = multiply_add(value, value, squares[side])
    norm.mean = multiply(add(sums[0], sums[1]), share)
    value = subtract(multiply(add(squares[0], squares[1]), share), multiply(norm.mean, norm.mean))
    norm.gain = divide(row_of(1), root(add(most(value, row_of(0)), row_of(epsilon))))


cdef void quantise_normed(Codes* codes, Rows rows, int channels, const Norm* norm) noexcept nogil:
    """A layer norm leaves the codes as they are, and changes only what they stand for."""
    quantise(codes, rows, channels)
    codes.step = multiply(codes.step, norm.gain)
    codes.middle = multiply(subtract(codes.middle, norm.mean), norm.gain)


cdef inline const uint32_t* _sum_run(
    Words* sums, const uint32_t* words, const uint32_t* quads, const uint32_t* end
) noexcept nogil:
    cdef Words quad
    cdef int output
    for output in range(GROUP):
        sums[output] = words_of(words[output])
    while True:
        words += GROUP
        quad = load_words(quads)
        for output in range(GROUP):
            sums[output] = dot(sums[output], quad, words_of(words[output]))
        quads += TILE
        if quads == end:
            return words + GROUP


cdef inline void _product(
    Rows out, const Matrix* matrix, const Codes* codes, bint adding, bint several_runs
) noexcept nogil:
    cdef Words[GROUP] sums
    cdef uint32_t[GROUP * TILE] earlier
    cdef const uint32_t* words = matrix.words
    cdef const uint32_t* end = codes.quads + matrix.quads * TILE
    cdef const uint32_t* quads
    cdef const float* terms = matrix.terms
    cdef int output, left = matrix.outputs, run = matrix.run * TILE
    cdef Words total
    cdef Row value, step, middle
    while left > 0:
        quads = codes.quads
        while several_runs:
            words = _sum_run(sums, words, quads, quads + run)
            for output in range(GROUP):
                total = total_of(sums[output])
                if quads != codes.quads:
                    total = add_shifted(total, load_words(earlier + output * TILE), 0)
                store_words(earlier + output * TILE, total)
            quads += run
            if end - quads <= run:
                break
        words = _sum_run(sums, words, quads, end)
        step, middle = codes.step, codes.middle
        for output in range(GROUP):
            if output < left:
                total = total_of(sums[output])
                if several_runs:
                    total = add_shifted(total, load_words(earlier + output * TILE), 0)
                value = multiply_add(middle, row_of(terms[1]), row_of(terms[2]))
                value = multiply_add(to_float(total), multiply(step, row_of(terms[0])), value)
                store(out.first, add(load(out.first), value) if adding else value)
                terms, out.first = terms + 3, out.first + out.stride
        left -= GROUP


cdef inline void _any_product(
    Rows out, const Matrix* matrix, const Codes* codes, bint adding
) noexcept nogil:
    # Literal flags give each case a loop of its own.
    if HALVES and matrix.run < matrix.quads:
        _product(out, matrix, codes, adding, True)
    else:
        _product(out, matrix, codes, adding, False)


cdef void product(Rows out, const Matrix* matrix, const Codes* codes) noexcept nogil:
    _any_product(out, matrix, codes, False)


cdef void add_product(Rows out, const Matrix* matrix, const Codes* codes) noexcept nogil:
    _any_product(out, matrix, codes, True)
