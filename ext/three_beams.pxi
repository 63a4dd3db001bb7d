# `_run_beams` at the default width, with a beam in each lane of a vector. No branch depends on a
# weight, and mispredicting those takes most of the general search's time. Prefixes are told apart
# by a hash, where that search looks in the trie. Part of search.pyx.

cdef enum:
    HASH_FACTOR = 0x2C9277B5
    CHOICE_BITS = 31  # A candidate's number, 4 * move + beam, replaces these bits of its weight.

cdef struct Beams:
    Floats weight, arrival
    Words state, node, parent, last_move, began
    Words prefix, shorter  # Hashes of the bases, and of all but the last.
    # What one stage of a frame leaves for the next.
    Floats[5] offers
    Floats total, share, entering, best, chosen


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


cdef inline void _begin_three(Beams* b, const Search* s) noexcept nogil:
    cdef const Beam* first = s.beams
    cdef const Beam* second = s.beams + (s.count > 1)
    cdef const Beam* third = s.beams + s.count - 1
    b.state = words(first.state, second.state, third.state)
    b.node = words(first.node, second.node, third.node)
    b.weight = floats(first.weight, second.weight * (s.count > 1), third.weight * (s.count > 2))
    b.prefix = (b.state + 1) * HASH_FACTOR
    b.last_move = b.began = words(0, 0, 0)
    b.shorter = b.parent = ~b.began
    b.arrival = floats(0, 0, 0)


cdef inline void _look_up_moves(Beams* b, const form* row, float* table, int frame, int states) noexcept nogil:
    cdef float[3][5] moves
    cdef int move, i
    _clear(row - (frame > 0), table)
    _spread(row, table)
    for i in range(3):
        _moves(row, table, states, word_in(b.state, i), moves[i])
    for move in range(5):
        b.offers[move] = floats(moves[0][move], moves[1][move], moves[2][move])


cdef inline void _share_out(Beams* b) noexcept nogil:
    b.total = (b.offers[0] + b.offers[1] + b.offers[2]) + (b.offers[3] + b.offers[4] + <float>1e-30)
    b.share = b.weight / roots(b.total)


cdef inline void _merge_offers(Beams* b, Floats cut) noexcept nogil:
    """Where a beam is another one plus a base, that extension joins it."""
    cdef Words of_next = equal(b.shorter, shuffled(b.prefix, 1, 2, 0))
    cdef Words of_previous = equal(b.shorter, shuffled(b.prefix, 2, 0, 1))
    cdef Words is_move, offer, entering = words(0, 0, 0)
    cdef int move
    for move in range(1, 5):
        offer = above(b.offers[move] * b.share, cut) & bits_of(b.offers[move] * b.share)
        is_move = equal(b.last_move, move)
        entering |= is_move & (of_next & shuffled(offer, 1, 2, 0) | of_previous & shuffled(offer, 2, 0, 1))
        b.offers[move] = floats_of(
            offer & ~(shuffled(of_next & is_move, 2, 0, 1) | shuffled(of_previous & is_move, 1, 2, 0)))
    b.entering = floats_of(entering)
    b.offers[0] = only(above(b.offers[0] * b.share, floats(0, 0, 0)), b.offers[0] * b.share) + b.entering


cdef inline void _choose_offers(Beams* b) noexcept nogil:
    cdef Words lanes = words(0, 1, 2), two
    cdef Floats[5] keys
    cdef int move
    for move in range(5):
        keys[move] = floats_of(bits_of(b.offers[move]) & ~<unsigned>CHOICE_BITS | lanes + 4u * <unsigned>move)
    b.best = _take_best(keys)
    two = either(equal(lanes, 0), bits_of(b.best), bits_of(_take_best(keys)))
    b.chosen = floats_of(either(equal(lanes, 2), bits_of(_take_best(keys)), two))


cdef inline void _follow_choice(Beams* b, Node* nodes, Floats cut, int frame, int states) noexcept nogil:
    cdef Words beam = places(bits_of(b.chosen) & 3)
    cdef Words move = (bits_of(b.chosen) & <unsigned>CHOICE_BITS) >> 2
    cdef Words extends = ~equal(move, 0), alive = above(b.chosen, b.best * cut)
    cdef Words state = picked(b.state, beam), prefix = picked(b.prefix, beam), node = picked(b.node, beam)
    cdef Floats entering = floats_of(either(extends, bits_of(b.chosen), picked(bits_of(b.entering), beam)))
    cdef Floats arrival = only(~extends, floats_of(picked(bits_of(b.arrival), beam)))
    cdef Floats scale = floats(1, 1, 1) / b.best
    cdef unsigned newest = __builtin_ctz(states) - 2
    cdef Node* record
    cdef int i
    b.state = either(extends, ((move - 1) << newest) + (state >> 2), state)
    b.weight = only(alive, b.chosen) * scale
    b.shorter = either(extends, prefix, picked(b.shorter, beam)) | ~alive
    b.prefix = either(extends, (prefix + move) * HASH_FACTOR, prefix)
    b.parent = either(extends, node, picked(b.parent, beam))
    b.node = either(extends, words(0, 1, 2) + <unsigned>(states + 3 * frame), node)
    b.last_move = either(extends, move, picked(b.last_move, beam))
    entering = only(alive, entering) * scale
    b.began = either(above(entering, arrival), words(frame, frame, frame), picked(b.began, beam))
    b.arrival = greater(entering, arrival)
    for i in range(3):
        record = nodes + word_in(b.node, i)
        record.parent = word_in(b.parent, i)
        record.frame = word_in(b.began, i)
        record.base = word_in(b.last_move, i) - 1


cdef inline void _find_way_back(Beams* b, const form* row, int states) noexcept nogil:
    if _unlisted(row, float_in(b.total, 0) + float_in(b.total, 1) + float_in(b.total, 2), 3):
        b.state = words(
            _nearest_listed(row + 1, states, word_in(b.state, 0)), word_in(b.state, 1), word_in(b.state, 2))


cdef inline void _run_three_beams(
    Search** searches, int count, const form* posterior, Py_ssize_t step, int states
) noexcept nogil:
    """Each stage is run for all windows, so that one's work fills another's waits for results."""
    cdef Beams[TOGETHER] beams
    cdef Floats cut = floats(searches[0].cut, searches[0].cut, searches[0].cut)
    cdef Search* s
    cdef int i, frame, longest = 0
    for i in range(count):
        _begin_three(beams + i, searches[i])
        longest = max(longest, searches[i].frames)
    for frame in range(longest):
        for i in range(count):
            if frame < searches[i].frames:
                _look_up_moves(
                    beams + i, _row(posterior + i * step, frame, states), searches[i].table, frame, states)
        for i in range(count):
            _share_out(beams + i)
        for i in range(count):
            _merge_offers(beams + i, cut)
        for i in range(count):
            _choose_offers(beams + i)
        for i in range(count):
            s = searches[i]
            # If no offer has any weight, the beams stay as they were.
            if frame < s.frames and float_in(beams[i].best, 0) > <float>1e-30:
                _follow_choice(beams + i, s.nodes, cut, frame, states)
                if frame + 1 < s.frames:
                    _find_way_back(beams + i, _row(posterior + i * step, frame, states), states)
    for i in range(count):
        s = searches[i]
        _clear(_row(posterior + i * step, s.frames - 1, states), s.table)
        s.beams[0].node, s.count = word_in(beams[i].node, 0), 1
