"""Finds where DNA moves in a read, and the shift and scale of that part, in linear time.

Movement is told by the signal's shape close by, never by its level, its height or the rest of the
read. So no stall, blockage or open pore, however long, can make DNA look like something else.
"""

import numpy as np

from libc.math cimport exp, fabs, fabsf, sqrtf
from libc.stdint cimport int16_t, int64_t, uint32_t
from libc.stdlib cimport abs, calloc, free, malloc
from libc.string cimport memcpy, memset

include "vector.pxi"

# Compilers will not reorder a sum of floats, so they vectorise one only if it is written in lanes.
cdef extern from *:
    """
    typedef float Lanes __attribute__((vector_size(32)));
    typedef float Half __attribute__((vector_size(16)));
    typedef int WholeLanes __attribute__((vector_size(32)));
    #define lanes_of(x) ((float)(x) - (Lanes){0})
    #define load(p) __builtin_convertvector( \
        ((WholeLanes){(p)[0], (p)[1], (p)[2], (p)[3], (p)[4], (p)[5], (p)[6], (p)[7]}), Lanes)
    #define magnitude(v) ((Lanes)((WholeLanes)(v) & 0x7fffffff))
    #define add_up(v) ({ \
        union { Lanes all; Half halves[2]; } both = {v}; \
        Half sum = both.halves[0] + both.halves[1]; \
        sum += (Half){sum[2], sum[3], sum[2], sum[3]}; \
        sum[0] + sum[1]; })
    """
    ctypedef float Lanes
    Lanes lanes_of(float value) noexcept nogil
    Lanes load(const int16_t* samples) noexcept nogil
    Lanes magnitude(Lanes values) noexcept nogil
    float add_up(Lanes values) noexcept nogil

include "rescaler.pxi"

cpdef enum:
    # For a rescaler, in samples after trimming. A longer read's own quantiles are as good.
    SHORTEST_READ = 400
    LONGEST_READ = 10_000

cdef enum:
    CELL = 40  # Samples: about four bases.
    BLOCK = 160
    LANES = 8
    MOST_BLOCKS = 1024  # More would not move a quantile.
    FEWEST_BLOCKS = 4
    NEIGHBOURS = 4  # On each side.
    SHORTEST_STALL = 160  # A shorter pause may be a homopolymer.
    LONGEST_EDGE = 200

# Deviation over mean step. Noise of any height gives 0.9 to 1.2, and DNA about 3.
cdef float MOVING = 1.5
# Mean squared step over squared mean step. Drift gives 1.6, and DNA's sudden steps about 2.7.
cdef float ABRUPT = 2
# Kurtosis less squared skew. Flicker between two levels gives little over 1, and DNA about 2.
cdef float MANY_LEVELS = 1.5
# The limits of a block's deviation, and of its mean's offset, over a usual block's deviation.
cdef float LEAST_DEVIATION = 0.45, MOST_DEVIATION = 2, MOST_OFFSET = 1.25
# Shares of the range between the tails, at which both scalings agree for typical R9.4.1 reads.
cdef double QUANTILE_SHIFT = 0.53, QUANTILE_SCALE = 0.427
cdef double MAD_TO_DEVIATION = 1.4826
# Further than this from the shift, a sample is a spike.
cdef double DNA_LIMIT = 3.2


cdef struct Scaling:
    Py_ssize_t start, end
    double shift, scale


cdef struct Sums:  # Of a block's samples to each power, and of the steps between them.
    Lanes thirds, fourths, squared_steps
    float first, second, travel


cdef struct Block:
    float mean, deviation
    bint like_dna
    int support  # How many of it and its neighbours are.
    bint is_dna


cdef int _ranked(const uint32_t* counts, Py_ssize_t rank) noexcept nogil:
    cdef int value = 0
    while rank >= counts[value]:
        rank -= counts[value]
        value += 1
    return value


cdef double _median(const uint32_t* counts, Py_ssize_t total) noexcept nogil:
    return (_ranked(counts, (total - 1) // 2) + _ranked(counts, total // 2)) / 2.0


cdef double _tail(const uint32_t* counts, Py_ssize_t total, int percent) noexcept nogil:
    cdef int below = _ranked(counts, total * (percent - 4) // 100)
    return (below + _ranked(counts, total * (percent + 4) // 100)) / 2.0


cdef vectorised _extremes(const int16_t* values, Py_ssize_t total, int* found) noexcept nogil:
    cdef int16_t low = values[0], high = values[0]
    cdef Py_ssize_t i
    for i in range(total):
        low, high = min(low, values[i]), max(high, values[i])
    found[0], found[1] = low, high


cdef int _shift_and_scale(
    const int16_t* values, Py_ssize_t total, bint quantile, Scaling* found
) except -1 nogil:
    cdef int[2] extremes
    cdef Py_ssize_t i
    cdef double lower, upper
    found.shift = found.scale = 0
    if total == 0:
        return 0
    _extremes(values, total, extremes)
    cdef int doubled_median, low = extremes[0], span = extremes[1] - low + 1
    # Counts of values, then of doubled deviations: a median may end in .5.
    cdef uint32_t* counts = <uint32_t*>calloc(span if quantile else 3 * span, sizeof(uint32_t))
    if counts == NULL:
        raise MemoryError
    for i in range(total):
        counts[values[i] - low] += 1
    if quantile:
        lower, upper = _tail(counts, total, 10), _tail(counts, total, 90)
        found.shift = low + lower + QUANTILE_SHIFT * (upper - lower)
        found.scale = QUANTILE_SCALE * (upper - lower)
    else:
        doubled_median = <int>(2 * _median(counts, total))
        for i in range(span):
            counts[span + abs(2 * <int>i - doubled_median)] += counts[i]
        found.shift = low + doubled_median / 2.0
        found.scale = MAD_TO_DEVIATION * (_median(counts + span, total) / 2)
    free(counts)
    return 0


def shift_and_scale(const int16_t[::1] values, bint quantile):
    cdef Scaling found
    with nogil:
        _shift_and_scale(&values[0], values.shape[0], quantile, &found)
    return found.shift, found.scale


def quantiles(const int16_t[::1] values, double low, double high):
    cdef int[2] extremes
    cdef Py_ssize_t i, total = values.shape[0]
    if total == 0 or not 0 <= low <= high <= 1:
        raise ValueError("there is no such quantile")
    _extremes(&values[0], total, extremes)
    cdef uint32_t* counts = <uint32_t*>calloc(extremes[1] - extremes[0] + 1, sizeof(uint32_t))
    if counts == NULL:
        raise MemoryError
    with nogil:
        for i in range(total):
            counts[values[i] - extremes[0]] += 1
        low = extremes[0] + _ranked(counts, <Py_ssize_t>(low * (total - 1)))
        high = extremes[0] + _ranked(counts, <Py_ssize_t>(high * (total - 1)))
    free(counts)
    return low, high


cdef inline bint _add_cell(const int16_t* cell, float origin, Sums* block) noexcept nogil:
    """Gives whether the cell moves. Its last step reads one sample past it."""
    cdef Lanes value, step, square, firsts, seconds, steps
    cdef int row
    firsts = seconds = steps = lanes_of(0)
    for row in range(CELL // LANES):
        value = load(cell + row * LANES)
        step = load(cell + row * LANES + 1) - value
        value -= lanes_of(origin)
        square = value * value
        firsts += value
        seconds += square
        steps += magnitude(step)
        block.thirds += square * value
        block.fourths += square * square
        block.squared_steps += step * step
    cdef float first = add_up(firsts), second = add_up(seconds), travel = add_up(steps)
    block.first += first
    block.second += second
    block.travel += travel
    return CELL * second - first * first > (MOVING * travel) * (MOVING * travel)


cdef inline bint _moves(const int16_t* cell) noexcept nogil:
    cdef Sums unused
    memset(&unused, 0, sizeof(Sums))
    return _add_cell(cell, cell[0], &unused)


cdef vectorised _first_moving(
    const int16_t* signal, Py_ssize_t cells, int direction, Py_ssize_t* found
) noexcept nogil:
    """The first cell from one end at which DNA moves; -1 if there is none."""
    cdef Py_ssize_t passed, ahead, cell = 0 if direction > 0 else cells - 1
    cdef int moving
    for passed in range(cells):
        if _moves(signal + cell * CELL):
            # One such cell alone is a spike, or a step between two flat levels.
            moving = 0
            for ahead in range(1, min(6, cells - passed)):
                moving += _moves(signal + (cell + direction * ahead) * CELL)
            if moving >= 2:
                found[0] = cell
                return
        cell += direction
    found[0] = -1


def first_moving(const int16_t[::1] signal):
    cdef Py_ssize_t cell
    _first_moving(&signal[0], (signal.shape[0] - 1) // CELL, 1, &cell)
    return cell * CELL if cell >= 0 else None


cdef vectorised _describe(const int16_t* signal, Py_ssize_t count, Block* blocks) noexcept nogil:
    cdef Sums sums
    cdef float mean, second, third, fourth
    cdef const int16_t* block
    cdef Py_ssize_t number
    cdef int cell, moving
    for number in range(count):
        block, moving = signal + number * BLOCK, 0
        memset(&sums, 0, sizeof(Sums))
        for cell in range(BLOCK // CELL):
            moving += _add_cell(block + cell * CELL, block[0], &sums)
        mean, second = sums.first / BLOCK, sums.second / BLOCK
        third, fourth = add_up(sums.thirds) / BLOCK, add_up(sums.fourths) / BLOCK
        # From moments about the first sample to moments about the mean.
        fourth -= mean * (4 * third - mean * (6 * second - 3 * mean * mean))
        third -= mean * (3 * second - 2 * mean * mean)
        second = max(second - mean * mean, 0)
        blocks[number].mean, blocks[number].deviation = block[0] + mean, sqrtf(second)
        blocks[number].like_dna = (
            moving >= 3
            and BLOCK * add_up(sums.squared_steps) > ABRUPT * sums.travel * sums.travel
            and fourth - third * third / second > MANY_LEVELS * second * second
        )


cdef float _select(float* values, Py_ssize_t count, Py_ssize_t rank) noexcept nogil:
    """The value of that rank, by Hoare's partitioning."""
    cdef Py_ssize_t low, high, first = 0, last = count - 1
    cdef float pivot
    while first < last:
        pivot, low, high = values[rank], first, last
        while low <= high:
            while values[low] < pivot:
                low += 1
            while values[high] > pivot:
                high -= 1
            if low <= high:
                values[low], values[high] = values[high], values[low]
                low, high = low + 1, high - 1
        if high < rank:
            first = low
        if rank < low:
            last = high
    return values[rank]


cdef int _count_support(Block* blocks, Py_ssize_t count) noexcept nogil:
    """Gives the greatest. A long enough blockage has blocks that pass for DNA, but not in crowds."""
    cdef Py_ssize_t i
    cdef int support = 0, best = 0
    for i in range(count + NEIGHBOURS):
        if i < count:
            support += blocks[i].like_dna
        if i > 2 * NEIGHBOURS:
            support -= blocks[i - 2 * NEIGHBOURS - 1].like_dna
        if i >= NEIGHBOURS:
            blocks[i - NEIGHBOURS].support, best = support, max(best, support)
    return best


cdef Py_ssize_t _mark_dna(const int16_t* signal, Py_ssize_t count, Block* blocks) noexcept nogil:
    """Sets each block's `is_dna`, and gives how many are."""
    cdef float[MOST_BLOCKS] means, deviations
    cdef Py_ssize_t i, every, surest = 0, seen = 0, taken = 0, marked = 0
    _describe(signal, count, blocks)
    # Where nothing is like DNA, every block is as good as the best, and levels alone decide.
    cdef int best = _count_support(blocks, count)
    for i in range(count):
        blocks[i].is_dna = 4 * blocks[i].support >= 3 * best and (blocks[i].like_dna or best == 0)
        surest += blocks[i].is_dna
    if surest == 0:
        return 0
    every = surest // MOST_BLOCKS + 1
    for i in range(count):
        if blocks[i].is_dna:
            if seen % every == 0:
                means[taken], deviations[taken] = blocks[i].mean, blocks[i].deviation
                taken += 1
            seen += 1
    cdef float usual = _select(deviations, taken, taken * 4 // 5)
    cdef float centre = _select(means, taken, taken // 2)
    for i in range(count):
        blocks[i].is_dna = (
            3 * blocks[i].support >= best
            and LEAST_DEVIATION * usual <= blocks[i].deviation <= MOST_DEVIATION * usual
            and fabsf(blocks[i].mean - centre) <= MOST_OFFSET * usual
        )
        marked += blocks[i].is_dna
    return marked


cdef int _scale_moving(
    const int16_t* signal, Py_ssize_t samples, bint quantile, Scaling* found
) except -1 nogil:
    cdef Py_ssize_t i, sample, every, seen = 0, taken = 0, count = (samples - 1) // BLOCK
    if count < FEWEST_BLOCKS:
        return _shift_and_scale(signal, samples, quantile, found)
    cdef Py_ssize_t room = min(count, MOST_BLOCKS) * BLOCK // 2
    cdef Block* blocks = <Block*>malloc(count * sizeof(Block) + room * sizeof(int16_t))
    if blocks == NULL:
        raise MemoryError
    cdef int16_t* gathered = <int16_t*>(blocks + count)
    every = _mark_dna(signal, count, blocks) // MOST_BLOCKS + 1
    for i in range(count):
        if blocks[i].is_dna:
            if seen % every == 0:
                # Half will do, as neighbours mostly share a level. But not every other one: on
                # many channels the odd samples lie a few units from the even ones.
                for sample in range(BLOCK // 4):
                    gathered[taken + 2 * sample] = signal[i * BLOCK + 4 * sample]
                    gathered[taken + 2 * sample + 1] = signal[i * BLOCK + 4 * sample + 1]
                taken += BLOCK // 2
            seen += 1
    try:
        if taken == 0:
            return _shift_and_scale(signal, samples, quantile, found)
        return _shift_and_scale(gathered, taken, quantile, found)
    finally:
        free(blocks)


cdef Py_ssize_t _copy_moving(
    const int16_t* signal, const Scaling* found, Block* blocks, int16_t* target
) noexcept nogil:
    """Gives how many samples it has copied."""
    cdef int[2] extremes
    cdef Py_ssize_t i, at, stop, taken = 0, samples = found.end - found.start, count = (samples - 1) // BLOCK
    cdef float low = found.shift - DNA_LIMIT * found.scale, high = found.shift + DNA_LIMIT * found.scale
    signal += found.start
    if count < FEWEST_BLOCKS or _mark_dna(signal, count, blocks) == 0:
        count, blocks[0].is_dna = 1, True
    for i in range(count):
        if blocks[i].is_dna:
            stop = (i + 1) * BLOCK if i < count - 1 else samples
            _extremes(signal + i * BLOCK, stop - i * BLOCK, extremes)
            if low <= extremes[0] and extremes[1] <= high:
                memcpy(target + taken, signal + i * BLOCK, (stop - i * BLOCK) * sizeof(int16_t))
                taken += stop - i * BLOCK
                continue
            for at in range(i * BLOCK, stop):
                target[taken] = signal[at]
                taken += low <= signal[at] <= high
    return taken


def moving_part(const int16_t[::1] signal, scaling):
    cdef Scaling found = Scaling(scaling[0], scaling[1], scaling[2], scaling[3])
    if not 0 <= found.start < found.end <= signal.shape[0]:
        raise ValueError("the read lies outside the signal")
    cdef int16_t[::1] part = np.empty(signal.shape[0], np.int16)
    cdef bytearray blocks = bytearray((signal.shape[0] // BLOCK + 1) * sizeof(Block))
    return part.base[: _copy_moving(&signal[0], &found, <Block*><char*>blocks, &part[0])]


cdef void _rescale(const int16_t* signal, const float* weights, float limit, Scaling* found) noexcept nogil:
    cdef int16_t[LONGEST_READ] dna
    cdef Block[LONGEST_READ / BLOCK + 1] blocks
    cdef float[2] correction
    # The rescaler has never seen a blockage, and a short one would throw it far off.
    cdef Py_ssize_t samples = _copy_moving(signal, found, blocks, dna)
    if samples >= SHORTEST_READ:
        _correct(weights, dna, samples, found.shift, found.scale, limit, correction)
        found.shift += correction[0] * found.scale
        found.scale *= exp(correction[1])


cdef int _measure(
    const int16_t* signal, Py_ssize_t samples, bint quantile, double edge, Scaling* found
) except -1 nogil:
    cdef Py_ssize_t first, last, limit, margin = 0, start = 0, end = samples
    _first_moving(signal, (samples - 1) // CELL, 1, &first)
    if first >= 0:
        _first_moving(signal, (samples - 1) // CELL, -1, &last)
        start, end = first * CELL, (last + 1) * CELL
        # The outermost cells may hold the last of an open pore.
        margin = CELL if end - start >= 2 * BLOCK else 0
    _scale_moving(signal + start + margin, end - start - 2 * margin, quantile, found)
    if start < SHORTEST_STALL:
        start = 0
    if samples - end < SHORTEST_STALL:
        end = samples
    limit = min(start + LONGEST_EDGE, end)
    while start < limit and fabs(signal[start] - found.shift) > edge * found.scale:
        start += 1
    limit = max(end - LONGEST_EDGE, start)
    while end > limit and fabs(signal[end - 1] - found.shift) > edge * found.scale:
        end -= 1
    found.start, found.end = start, end
    if found.scale == 0:
        found.start, found.end, found.scale = 0, 0, 1
    return 0


def measure(
    const int16_t[::1] signal, const int64_t[:, :] bounds, bint quantile, double edge,
    Rescaler rescaler=None, float limit=0,
):
    cdef double[:, ::1] table = np.empty((bounds.shape[0], 4))
    cdef const float* weights = NULL if rescaler is None else &rescaler.weights[0]
    cdef const int16_t* read
    cdef Scaling found
    cdef Py_ssize_t row
    with nogil:
        for row in range(bounds.shape[0]):
            if not 0 <= bounds[row, 0] <= bounds[row, 1] <= signal.shape[0]:
                raise ValueError("a read lies outside the signal")
            read = &signal[bounds[row, 0]]
            _measure(read, bounds[row, 1] - bounds[row, 0], quantile, edge, &found)
            if weights and SHORTEST_READ <= found.end - found.start <= LONGEST_READ:
                _rescale(read, weights, limit, &found)
            table[row, 0], table[row, 1] = found.start, found.end
            table[row, 2], table[row, 3] = found.shift, found.scale
    return table.base
