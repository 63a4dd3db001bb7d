# Functions of single values, and the softmax.

cdef extern from *:
    const float LOG2_E "1.44269504f"
    const float EXPONENT_LIMIT "60.0f"  # Keeps clear of overflow, and of slow subnormal numbers.


cdef inline Row exponential(Row x, float factor) noexcept nogil:
    """exp(factor * x) to a part in 10,000, for exponents within the limit."""
    cdef Row scale = row_of(factor * LOG2_E)
    cdef Row whole = multiply_add(x, scale, row_of(ROUNDER))
    cdef Row rest = multiply_add(x, scale, subtract(row_of(ROUNDER), whole))
    cdef Row power = multiply_add(rest, row_of(0.05517167), row_of(0.24261113))
    power = multiply_add(multiply_add(power, rest, row_of(0.69326097)), rest, row_of(0.99992806))
    return from_bits(add_shifted(bits_of(power), bits_of(whole), 23))


cdef inline Row gated(Row value, Row gate, float factor) noexcept nogil:
    """value * sigmoid(factor * gate)"""
    gate = least(most(gate, row_of(-EXPONENT_LIMIT / factor)), row_of(EXPONENT_LIMIT / factor))
    return divide(value, add(exponential(gate, -factor), row_of(1)))


cdef void gate(Rows out, Rows values, Rows gates, int channels) noexcept nogil:
    """With the values as their own gates, this is SiLU."""
    cdef int channel
    for channel in range(channels):
        store(at(out, channel), gated(load(at(values, channel)), load(at(gates, channel)), 1))


cdef void rectify(Rows rows, int channels) noexcept nogil:
    cdef int channel
    for channel in range(channels):
        store(at(rows, channel), most(load(at(rows, channel)), row_of(0)))


cdef void weigh_moves(Rows scores, int channels, float limit) noexcept nogil:
    """exp(limit * tanh(score)): what the CRF's passes take."""
    cdef int channel
    for channel in range(channels):
        store(at(scores, channel), gated(row_of(2 * limit), load(at(scores, channel)), 2))
    for channel in range(channels):
        store(at(scores, channel), exponential(subtract(load(at(scores, channel)), row_of(limit)), 1))


cdef void softmax(Rows rows, int channels) noexcept nogil:
    cdef Row value, top = load(rows.first), total = row_of(0)
    cdef int channel
    for channel in range(1, channels):
        top = most(top, load(at(rows, channel)))
    for channel in range(channels):
        value = exponential(most(subtract(load(at(rows, channel)), top), row_of(-EXPONENT_LIMIT)), 1)
        store(at(rows, channel), value)
        total = add(total, value)
    total = divide(row_of(1), total)
    for channel in range(channels):
        store(at(rows, channel), multiply(load(at(rows, channel)), total))
