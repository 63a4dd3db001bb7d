# Edits a call towards the fewest expected errors, which the likeliest sequence does not have.
# Paths are drawn from the CRF's posterior, and an edit is kept if it brings the bases around it
# nearer to those paths over the same frames. Part of search.pyx.

cdef enum:
    LANES = 32  # paths that are compared at once
    FLANK = 7  # bases on each side of an edit
    WORD = 31  # the most bases of a path that are compared
    # Edits 0-3 replace a base, and the next four put one before it.
    INSERT = 4
    DELETE = 8

cdef uint32_t GOLDEN_STEP = 2654435769
# Edits that gain much go first, lest a lesser one nearby spoil them. In errors a path.
cdef float[2] LEAST_GAINS = [0.1, 0.02]
# Without it a doubtful base is dropped more often than added, and calls come out short.
cdef float BASE_REWARD = 0.03
cdef float SURE_ERROR = 0.04

cdef struct Paths:
    int count
    # [frames + 1, count]: the two bits of each path's last 32 bases before a frame, the newest
    # in bit 0, and how many bases it has had.
    uint32_t* low
    uint32_t* high
    uint32_t* lengths
    int32_t* states

cdef struct Fork:
    int frame, state
    uint32_t chance
    float[4] bounds

cdef struct Letter:
    int32_t frame
    uint8_t base
    bint doubtful

# A column of Myers' edit distance, as where it steps up and down, for each lane.
cdef struct Columns:
    uint32_t[LANES] up
    uint32_t[LANES] down


cdef inline void _start_paths(Paths* paths, const form* row, float* table, int states) noexcept nogil:
    cdef int path, state
    cdef float[5] moves
    cdef float total, whole = 0
    _spread(row, table)
    for state in range(states):
        whole += _moves(row, table, states, state, moves)
    state, total = 0, _moves(row, table, states, 0, moves)
    for path in range(paths.count):
        while state < states - 1 and total * paths.count < (path + <float>0.5) * whole:
            state += 1
            total += _moves(row, table, states, state, moves)
        paths.states[path] = state
        paths.low[path] = paths.high[path] = paths.lengths[path] = 0


cdef inline void _draw_paths(
    Paths* paths, float* table, const form* posterior, int frames, int states
) noexcept nogil:
    """The paths in a state spread evenly over its moves, so that fewer of them are needed."""
    cdef Fork[MAX_STATES] forks
    cdef Fork* fork
    cdef const form* row
    cdef int frame, path, state, move, count = paths.count, quarter = states // 4
    cdef Py_ssize_t at
    cdef uint32_t emits, random = 1
    cdef float[5] moves
    cdef float total, scale, chance
    for state in range(states):
        forks[state].frame = -1
    _start_paths(paths, posterior, table, states)
    for frame in range(frames):
        row = _row(posterior, frame, states)
        _spread(row, table)
        for path in range(count):
            state = paths.states[path]
            fork = forks + state
            if fork.frame != frame:
                total = _moves(row, table, states, state, moves)
                if _unlisted(row, total, 1):
                    state = _nearest_listed(row, states, state)
                    total = _moves(row, table, states, state, moves)
                random = random * 1664525u + 1013904223u
                fork.frame, fork.state, fork.chance = frame, state, random
                total, scale = 0, <float>(1 << 24) / total
                for move in range(4):
                    total += moves[move]
                    fork.bounds[move] = total * scale
            state = fork.state
            fork.chance += GOLDEN_STEP
            chance = fork.chance >> 8
            move = (<int>(fork.bounds[0] <= chance) + (fork.bounds[1] <= chance)
                    + (fork.bounds[2] <= chance) + (fork.bounds[3] <= chance))
            emits, at = move > 0, <Py_ssize_t>frame * count + path
            paths.low[at + count] = paths.low[at] << emits | emits & move - 1
            paths.high[at + count] = paths.high[at] << emits | emits & move - 1 >> 1
            paths.lengths[at + count] = paths.lengths[at] + emits
            paths.states[path] = state + <int>emits * ((move - 1) * quarter + (state >> 2) - state)
        _clear(row, table)


cdef inline void _advance(
    Columns* columns, const uint32_t* low, const uint32_t* high, uint32_t base
) noexcept nogil:
    cdef int lane
    cdef uint32_t same, up, down, diagonal, rises, falls
    for lane in range(LANES):
        same = ~(low[lane] ^ -(base & 1) | high[lane] ^ -(base >> 1))
        up, down = columns.up[lane], columns.down[lane]
        diagonal = (same & up) + up ^ up | same
        rises, falls = (down | ~(diagonal | up)) << 1 | 1, (up & diagonal) << 1
        columns.up[lane] = falls | ~(same | down | rises)
        columns.down[lane] = rises & (same | down)


cdef inline int _ones(uint32_t bits) noexcept nogil:
    """Unlike the instruction, this vectorises on any CPU."""
    bits -= bits >> 1 & 0x55555555u
    bits = (bits & 0x33333333u) + (bits >> 2 & 0x33333333u)
    return (bits + (bits >> 4) & 0x0F0F0F0Fu) * 0x01010101u >> 24


cdef vectorised _rate_edits(
    const Paths* paths, const Letter* letters, int place, int length,
    Py_ssize_t first_frame, Py_ssize_t end_frame, int* distances,
) noexcept nogil:
    """For each edit of `letters[place]`, the distances to all paths, less the edited length."""
    cdef Columns after, here, columns
    cdef uint32_t[LANES] low, high, masks
    cdef int group, lane, edit, i, total
    cdef Py_ssize_t first, end
    memset(distances, 0, (DELETE + 1) * sizeof(int))
    for group in range(paths.count // LANES):
        first = first_frame * paths.count + group * LANES
        end = end_frame * paths.count + group * LANES
        for lane in range(LANES):
            low[lane], high[lane] = paths.low[end + lane], paths.high[end + lane]
            masks[lane] = (
                1u << min(paths.lengths[end + lane] - paths.lengths[first + lane], <uint32_t>WORD)
            ) - 1
            after.up[lane], after.down[lane] = 0xFFFFFFFFu, 0
        # A path's newest base is its lowest bit, so the call is read backwards too.
        for i in range(length - 1, place, -1):
            _advance(&after, low, high, letters[i].base)
        here = after
        _advance(&here, low, high, letters[place].base)
        for edit in range(DELETE + 1):
            columns = here if INSERT <= edit < DELETE else after
            if edit < DELETE:
                _advance(&columns, low, high, edit & 3)
            for i in range(place - 1, -1, -1):
                _advance(&columns, low, high, letters[i].base)
            total = 0
            for lane in range(LANES):
                total += _ones(columns.up[lane] & masks[lane]) - _ones(columns.down[lane] & masks[lane])
            distances[edit] += total


cdef inline int _boundary(const Letter* letters, int count, int place, int frames) noexcept nogil:
    if 0 < place < count:
        return (letters[place - 1].frame + letters[place].frame + 1) // 2
    return frames if place else 0


cdef int _sweep(
    const Paths* paths, Letter* letters, int count, int frames, float least_gain
) noexcept nogil:
    """Edits each doubtful letter at most once, and gives the new count."""
    cdef int[DELETE + 1] distances
    cdef int first, end, edit, best, growth, i, place = 0
    cdef float gain, most
    while place < count:
        if not letters[place].doubtful:
            place += 1
            continue
        first, end = max(place - FLANK, 0), min(place + FLANK + 1, count)
        _rate_edits(
            paths, letters + first, place - first, end - first,
            _boundary(letters, count, first, frames), _boundary(letters, count, end, frames),
            distances)
        best, most = -1, 0
        for edit in range(DELETE + 1):
            growth = -1 if edit == DELETE else edit >= INSERT
            gain = <float>(distances[letters[place].base] - distances[edit]) / paths.count
            gain -= growth * (1 - BASE_REWARD)
            if gain > most and count + growth <= frames:
                best, most = edit, gain
        letters[place].doubtful = most > 0
        if most <= least_gain:
            place += 1
            continue
        for i in range(max(place - 2, 0), min(place + 3, count)):
            letters[i].doubtful = True
        if best == DELETE:
            count -= 1
            memmove(letters + place, letters + place + 1, (count - place) * sizeof(Letter))
            continue
        if best >= INSERT:
            memmove(letters + place + 1, letters + place, (count - place) * sizeof(Letter))
            letters[place].frame = (letters[place].frame + (letters[place - 1].frame if place else 0)) // 2
            count += 1
        letters[place].base = best & 3
        place += 1 + (best >= INSERT)
    return count


cdef void _seek_consensus(
    Paths* paths, Letter* letters, float* table, const form* posterior, int frames, int states,
    uint8_t* bases, const float* errors,
) noexcept nogil:
    cdef int frame, i, count = 0
    cdef float before = 0
    for frame in range(frames):
        if bases[frame]:
            letters[count] = Letter(frame, bases[frame] - 1, max(before, errors[frame]) > SURE_ERROR)
            before, count = errors[frame], count + 1
    _draw_paths(paths, table, posterior, frames, states)
    for i in range(2):
        count = _sweep(paths, letters, count, frames, LEAST_GAINS[i])
    # An inserted base may have found no free frame, and then moves its neighbours aside.
    memset(bases, 0, frames)
    frame = -1
    for i in range(count):
        frame = min(max(letters[i].frame, frame + 1), frames - count + i)
        bases[frame] = letters[i].base + 1
