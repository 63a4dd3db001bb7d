# `_run_beams` at the default width, with a beam in each lane of a vector. No branch depends on a
# weight, and mispredicting those takes most of the general search's time. Prefixes are told apart
# by a hash, where that search looks in the trie. Part of search.pyx.

cdef enum:
    HASH_FACTOR = 0x2C9277B5
    CHOICE_BITS = 31  # A candidate's number, 4 * move + beam, replaces these bits of its weight.


cdef inline Floats _take_best(Floats* keys) noexcept nogil:
    """The greatest of five moves of three beams, in every lane. It is then taken out."""
    cdef Floats best = greater(greater(greater(keys[0], keys[1]), greater(keys[2], keys[3])), keys[4])
    cdef int move
    best = greater(
        greater(best, floats_of(shuffled(bits_of(best), 1, 2, 0))),
        floats_of(shuffled(bits_of(best), 2, 0, 1)))
    for move in range(5):
        keys[move] = only(above(best, keys[move]), keys[move])
    return best


cdef inline void _run_three_beams(
    Search* s, const form* posterior, int frames, int states
) noexcept nogil:
    cdef const Beam* first = s.beams
    cdef const Beam* second = s.beams + (s.count > 1)
    cdef const Beam* third = s.beams + s.count - 1
    cdef Words state = words(first.state, second.state, third.state)
    cdef Words node = words(first.node, second.node, third.node)
    cdef Floats weight = floats(first.weight, second.weight * (s.count > 1), third.weight * (s.count > 2))
    cdef Words none = words(0, 0, 0), lanes = words(0, 1, 2)
    cdef Words prefix = (state + 1) * HASH_FACTOR, shorter = ~none, parent = ~none
    cdef Words last_move = none, began = none
    cdef Words of_next, of_previous, is_move, choice, beam, move_made, extends, alive, sooner
    cdef Floats arrival = floats(0, 0, 0), cut = floats(s.cut, s.cut, s.cut)
    cdef Floats total, share, entering, best, chosen
    cdef Floats[5] keys
    cdef float[3][5] moves
    cdef const form* row
    cdef Node* record
    cdef int frame, move, i
    cdef unsigned quarter = states // 4
    for frame in range(frames):
        row = _row(posterior, frame, states)
        _spread(row, s.table)
        for i in range(3):
            _moves(row, s.table, states, word_in(state, i), moves[i])
        _clear(row, s.table)
        for move in range(5):
            keys[move] = floats(moves[0][move], moves[1][move], moves[2][move])
        total = (keys[0] + keys[1] + keys[2]) + (keys[3] + keys[4] + <float>1e-30)
        share = weight / roots(total)
        keys[0] = keys[0] * share

        # Where a beam is another one plus a base, that extension joins it.
        of_next = equal(shorter, shuffled(prefix, 1, 2, 0))
        of_previous = equal(shorter, shuffled(prefix, 2, 0, 1))
        entering = floats(0, 0, 0)
        for move in range(1, 5):
            keys[move] = only(above(keys[move] * share, cut), keys[move] * share)
            is_move = equal(last_move, move)
            entering = floats_of(bits_of(entering) | is_move & (
                of_next & shuffled(bits_of(keys[move]), 1, 2, 0)
                | of_previous & shuffled(bits_of(keys[move]), 2, 0, 1)))
            keys[move] = only(
                ~(shuffled(of_next & is_move, 2, 0, 1) | shuffled(of_previous & is_move, 1, 2, 0)),
                keys[move])
        keys[0] = only(above(keys[0], floats(0, 0, 0)), keys[0]) + entering

        for move in range(5):
            keys[move] = floats_of(bits_of(keys[move]) & ~<unsigned>CHOICE_BITS | lanes + 4u * <unsigned>move)
        best = _take_best(keys)
        if not float_in(best, 0) > <float>1e-30:
            continue
        chosen = floats_of(either(equal(lanes, 0), bits_of(best), bits_of(_take_best(keys))))
        chosen = floats_of(either(equal(lanes, 2), bits_of(_take_best(keys)), bits_of(chosen)))
        choice = bits_of(chosen) & <unsigned>CHOICE_BITS
        beam = choice & 3
        move_made = choice >> 2
        extends, alive = ~equal(move_made, 0), above(chosen, best * cut)
        state = picked(state, beam)
        state = either(extends, (move_made - 1) * quarter + (state >> 2), state)
        weight = only(alive, chosen) / best

        prefix, node = picked(prefix, beam), picked(node, beam)
        shorter = either(extends, prefix, picked(shorter, beam)) | ~alive
        prefix = either(extends, (prefix + move_made) * HASH_FACTOR, prefix)
        parent = either(extends, node, picked(parent, beam))
        node = either(extends, lanes + <unsigned>(states + 3 * frame), node)
        last_move = either(extends, move_made, picked(last_move, beam))
        entering = floats_of(either(extends, bits_of(chosen), picked(bits_of(entering), beam)))
        entering = only(alive, entering) / best
        arrival = only(~extends, floats_of(picked(bits_of(arrival), beam)))
        sooner = above(entering, arrival)
        began = either(sooner, none + <unsigned>frame, picked(began, beam))
        arrival = greater(entering, arrival)
        for i in range(3):
            record = s.nodes + word_in(node, i)
            record.parent, record.frame = word_in(parent, i), word_in(began, i)
            record.base = word_in(last_move, i) - 1

        if _unlisted(row, float_in(total, 0) + float_in(total, 1) + float_in(total, 2), 3) and frame + 1 < frames:
            i = _nearest_listed(row + 1, states, word_in(state, 0))
            state = words(i, word_in(state, 1), word_in(state, 2))
    s.beams[0].node, s.count = word_in(node, 0), 1
