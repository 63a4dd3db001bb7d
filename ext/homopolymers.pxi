# Chooses the length of each long run of one base. Part of search.pyx.
#
# A CRF's state cannot count past its history. The posterior still says how many more bases to
# expect in a run, its "extension", which is a finer measure than the length that was called.

cdef enum:
    SHORTEST_RUN = 4
    # The run's last base may come a little after the frame that the next one was given.
    TRAILING_FRAMES = 3

SHORTEST_SIZED_RUN = SHORTEST_RUN

# A network has learned that long runs are rare, and so shortens most those that it is least sure
# of. This undoes part of that. It is the factor that best told lengths apart in real reads.
cdef float FAVOUR = 1.6
# A run one base under the shortest gains that base at this chance. At a half, votes lose some.
cdef float ENOUGH_CHANCE = 0.35
# A lengthened run is wrong more often than not, and any of its bases may be the one too many.
cdef float LENGTHENED_ERROR = 0.3

cdef struct Run:
    int base, first, end  # the frames from its first base to the next run's


cdef inline float _extending(const form* posterior, int states, int base, int frame) noexcept nogil:
    return _one_move(_row(posterior, frame, states), states, base * (states - 1) // 3, base + 1)


cdef inline float _entering(const form* posterior, int states, int base, int frame) noexcept nogil:
    """The chance that the run becomes as long as a state in this frame."""
    cdef const form* row = _row(posterior, frame, states)
    cdef int full = base * (states - 1) // 3
    return (
        _one_move(row, states, full ^ 1, base + 1) + _one_move(row, states, full ^ 2, base + 1)
        + _one_move(row, states, full ^ 3, base + 1))


cdef inline float _extension(const form* posterior, int frames, int states, Run run) noexcept nogil:
    """The mean over the paths that fill a state with the run, each weighed by FAVOUR for each
    further base."""
    cdef int frame, full = run.base * (states - 1) // 3
    cdef float staying, extending, entering, leaving
    # The chance of being in the state, those paths' weight, and their weighed further bases.
    cdef float inside = 0, weight = 0, further = 0, all_weight = 1e-3, all_further = 0
    for frame in range(run.first, min(run.end + TRAILING_FRAMES, frames)):
        staying = _one_move(_row(posterior, frame, states), states, full, 0)
        extending = _extending(posterior, states, run.base, frame)
        entering = _entering(posterior, states, run.base, frame)
        inside = max(inside, staying + extending + <float>1e-9)
        weight, further = weight / inside, further / inside
        leaving = inside - staying - extending
        all_weight, all_further = all_weight + weight * leaving, all_further + further * leaving
        further = further * staying + (further + weight) * FAVOUR * extending
        weight = weight * (staying + FAVOUR * extending) + entering
        inside = staying + extending + entering
        if weight > <float>1e20:
            weight, further = weight * <float>1e-10, further * <float>1e-10
            all_weight, all_further = all_weight * <float>1e-10, all_further * <float>1e-10
    return (all_further + further) / (all_weight + weight)


cdef inline float _chance_of_one_more(
    const form* posterior, int frames, int states, Run run, bint fills_a_state
) noexcept nogil:
    cdef int frame
    cdef float chance = 0
    for frame in range(run.first + 1, min(run.end + TRAILING_FRAMES, frames)):
        if fills_a_state:
            chance += _extending(posterior, states, run.base, frame)
        else:
            chance += _entering(posterior, states, run.base, frame)
    return chance


cdef inline void _resize(
    const form* posterior, int states, Run run, int growth, uint8_t* bases, float* errors
) noexcept nogil:
    """Adds bases in the likeliest free frames, or takes them from the least likely."""
    cdef int frame, chosen, _
    cdef float merit, best
    for _ in range(abs(growth)):
        chosen, best = -1, -2
        for frame in range(run.first + 1, run.end):
            if (bases[frame] == 0) == (growth > 0):
                merit = _extending(posterior, states, run.base, frame) * (1 if growth > 0 else -1)
                if merit > best:
                    chosen, best = frame, merit
        if chosen >= 0:
            bases[chosen], errors[chosen] = (run.base + 1) * (growth > 0), 0.5 if growth > 0 else 1


cdef inline void _size_runs(
    const form* posterior, int frames, int states, uint8_t* bases, float* errors,
    const float* rule, const int32_t* emitted, int count,
) noexcept nogil:
    """`emitted` has the frames of the `count` bases. Without a rule, each long run's extension
    takes the place of its first base's error."""
    cdef int history = __builtin_ctz(states) // 2, shortest = max(SHORTEST_RUN, history)
    cdef int frame, n, base, length = 0, last = 0, wanted
    cdef float extension
    cdef Run run
    # A run that reaches the window's end may go on beyond it, and is left as it is.
    for n in range(count):
        base = bases[emitted[n]]
        if length * (base != last) >= shortest - 1:
            run = Run(last - 1, emitted[n - length], emitted[n])
            if length < shortest:
                if rule and ENOUGH_CHANCE < _chance_of_one_more(
                    posterior, frames, states, run, length >= history
                ):
                    _resize(posterior, states, run, 1, bases, errors)
            elif rule:
                extension = _extension(posterior, frames, states, run)
                wanted = shortest + max(<int>((extension - rule[0]) / rule[1 + run.base]), 0)
                _resize(posterior, states, run, wanted - length, bases, errors)
                for frame in range(run.first, run.end if wanted > length else 0):
                    errors[frame] = max(errors[frame], LENGTHENED_ERROR)
            else:
                errors[run.first] = _extension(posterior, frames, states, run)
        length, last = (length & -(base == last)) + 1, base
