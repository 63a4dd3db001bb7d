# Reads a CRF's posterior in either of its forms: all moves as floats, or each frame's best moves
# as a GPU sends them. Part of search.pyx.

cdef enum:
    MAX_STATES = 1024
    KEPT = 21
    PLACES = 8  # for each state in a column's number, of which the moves take five

cdef struct BestMoves:
    uint16_t[KEPT] columns  # PLACES * state + move, the likeliest first
    uint8_t[KEPT] codes  # 0 in a place that holds no move
    uint8_t history

ctypedef fused form:
    float
    BestMoves

KEPT_MOVES = KEPT
# A code is a probability's logit, so that it is as exact near 1, for qualities, as near 0.
CODES_PER_NAT = 16
EVEN_CODE = 128
# Moves rarer than one in this many are never kept, which bounds what a GPU has to sort.
ONE_IN = 1500

cdef float UNLISTED = 4e-5
cdef float[256] CODE_TO_PROBABILITY
for _code in range(256):
    CODE_TO_PROBABILITY[_code] = 1 / (1 + exp((EVEN_CODE - _code) / <double>CODES_PER_NAT))
CODE_TO_PROBABILITY[0] = UNLISTED


cdef inline const form* _row(const form* posterior, Py_ssize_t frame, int states) noexcept nogil:
    if form is float:
        return posterior + frame * 5 * states
    else:
        return posterior + frame


cdef inline void _spread(const form* row, float* table) noexcept nogil:
    """`table` has a place for every 16-bit column. `_moves` reads it, until `_clear`."""
    cdef int part, i
    if form is BestMoves:
        __builtin_prefetch(row + PREFETCH_FRAMES)  # Fresh from a GPU, so in no cache.
        for part in range(3):  # The compiler unrolls only short loops.
            for i in range(KEPT // 3):
                memcpy(  # As integers, of which a CPU stores more at once.
                    table + row.columns[3 * i + part], &CODE_TO_PROBABILITY[row.codes[3 * i + part]], 4)


cdef inline void _clear(const form* row, float* table) noexcept nogil:
    cdef int part, i
    cdef float unlisted = UNLISTED
    if form is BestMoves:
        for part in range(3):
            for i in range(KEPT // 3):
                memcpy(table + row.columns[3 * i + part], &unlisted, 4)


cdef inline float _moves(
    const form* row, const float* table, Py_ssize_t states, Py_ssize_t state, float* moves
) noexcept nogil:
    """Writes the probabilities of a state's five moves, and gives their sum."""
    cdef Py_ssize_t move
    for move in range(5):
        if form is float:
            moves[move] = row[move * states + state]
        else:
            moves[move] = (table + PLACES * state)[move]
    return (moves[0] + moves[1] + moves[2]) + (moves[3] + moves[4] + <float>1e-30)


cdef inline float _one_move(const form* row, int states, int state, int move) noexcept nogil:
    cdef uint16_t column = PLACES * state + move
    cdef uint64_t code
    if form is float:
        return row[move * states + state]
    else:
        # The moves after the sixteenth are too unlikely to bear on a quality.
        code = folded(
            where_equal(shorts_at(row.columns), column, widened_at(row.codes))
            | where_equal(shorts_at(&row.columns[8]), column, widened_at(&row.codes[8])))
        return CODE_TO_PROBABILITY[<uint8_t>(code * 0x0001000100010001ULL >> 48)]


cdef inline bint _unlisted(const form* row, float occupancy, int count) noexcept nogil:
    """Whether none of `count` states, of that occupancy in all, has a listed move."""
    if form is float:
        return False
    else:
        return occupancy < (5 * count + 1) * UNLISTED


cdef inline int _nearest_listed(const form* row, int states, int state) noexcept nogil:
    """The state that shares most of the newest bases. From an unlisted one there is no way on."""
    cdef int i, listed, nearest = state, least = states
    if form is BestMoves:
        for i in range(KEPT):
            listed = row.columns[i] // PLACES
            if row.codes[i] and listed ^ state < least:
                nearest, least = listed, listed ^ state
    return nearest
