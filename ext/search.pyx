"""Prefix beam search for both heads, giving each frame's base and that base's chance of error.

A prefix is a node of a trie, so equal prefixes merge exactly. Weights are plain products of
probabilities, rescaled each frame.
"""

import numpy as np

from libc.math cimport exp, sqrtf
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset

include "vector.pxi"
include "lanes.pxi"

cdef extern from *:
    void __builtin_prefetch(const void*) nogil
    int __builtin_ctz(unsigned) nogil

cdef enum:
    MAX_WIDTH = 1024
    PREFETCH_FRAMES = 8
    TOGETHER = 4  # windows of a CRF that are searched at once
    # A table of qualities is indexed by the leading bits of a chance of error.
    DROPPED_BITS = 13

QUALITY_SHIFT = DROPPED_BITS

cdef struct Node:
    int32_t parent  # -1 for an empty prefix
    int32_t frame
    int32_t base
    int32_t children[4]  # 0 where there is none
    float arrival  # the largest share of the beam that entered the node in one frame

cdef struct Beam:
    int32_t node  # -1 until an extension has made the cut
    int32_t parent
    int32_t base
    int32_t state
    float weight
    float blank  # CTC: the part of the weight whose last frame is blank
    float entering

include "posterior.pxi"
include "consensus.pxi"
include "homopolymers.pxi"


cdef struct Search:
    Node* nodes
    int node_count
    Beam* beams
    Beam* next
    int32_t* emitted
    uint64_t* keys
    int count, next_count, stays, width
    float cut
    Paths paths
    Letter* letters
    float* table
    const float* rule  # for the lengths of homopolymers, if any
    # A CRF's window, and where its results go.
    int frames
    uint8_t* bases
    float* errors


cdef inline int _add_node(Search* s, int parent, int base, int frame) noexcept nogil:
    cdef Node* node = s.nodes + s.node_count
    node.parent, node.base, node.frame, node.arrival = parent, base, frame, 0
    memset(node.children, 0, sizeof(node.children))
    s.node_count += 1
    return s.node_count - 1


cdef inline int _child(Search* s, int parent, int base, int frame) noexcept nogil:
    cdef int node = s.nodes[parent].children[base]
    if node == 0:
        node = _add_node(s, parent, base, frame)
        s.nodes[parent].children[base] = node
    return node


cdef inline void _arrive(Node* node, float share, int frame) noexcept nogil:
    node.frame += (frame - node.frame) * (share > node.arrival)
    node.arrival = max(share, node.arrival)


cdef inline void _offer(
    Search* s, int node, int parent, int base, int state, float weight, float blank, float entering
) noexcept nogil:
    # Field by field: a struct that is built and then copied whole stalls the store buffer.
    cdef Beam* beam = s.next + s.next_count
    beam.node, beam.parent, beam.base, beam.state = node, parent, base, state
    beam.weight, beam.blank, beam.entering = weight, blank, entering
    s.next_count += 1


cdef inline void _extend(Search* s, int source, int base, int state, float weight) noexcept nogil:
    """Offer a beam's prefix plus one base. The first `stays` candidates are beams as they were."""
    cdef int i, parent = s.beams[source].node
    cdef int child = s.nodes[parent].children[base]
    if child:
        for i in range(s.stays):
            if s.next[i].node == child:
                s.next[i].weight += weight
                s.next[i].entering = weight
                return
    _offer(s, -1, parent, base, state, weight, 0, weight)


cdef inline void _keep(Search* s, const Beam* chosen, Beam* beam, float scale, int frame) noexcept nogil:
    cdef int node = chosen.node if chosen.node >= 0 else _child(s, chosen.parent, chosen.base, frame)
    beam.node, beam.base, beam.state = node, chosen.base, chosen.state
    beam.weight, beam.blank = chosen.weight * scale, chosen.blank * scale
    _arrive(s.nodes + node, chosen.entering * scale, frame)


cdef inline void _keep_all(Search* s, int frame) noexcept nogil:
    cdef int i, kept = 0
    cdef float best = 0
    for i in range(s.next_count):
        best = max(best, s.next[i].weight)
    for i in range(s.next_count):
        if s.next[i].weight > <float>1e-30:
            _keep(s, s.next + i, s.beams + kept, 1 / best, frame)
            kept += 1
    s.count = kept or s.count


cdef inline void _keep_best(Search* s, int frame) noexcept nogil:
    # Positive floats sort as integers do. With the candidate's number in the low bits, picking
    # the best few takes no branch that depends on a weight, and those are mispredicted half the time.
    cdef int i, kept = 0
    cdef uint64_t top, below = <uint64_t>-1, key
    cdef FloatBits weight
    cdef float best = 0
    for i in range(s.next_count):
        weight.value = s.next[i].weight
        s.keys[i] = <uint64_t>weight.bits << 32 | <uint32_t>~i
    while kept < s.width:
        top = 0
        for i in range(s.next_count):
            key = s.keys[i] if s.keys[i] < below else 0
            top = max(top, key)
        weight.bits = top >> 32
        if kept == 0:
            best = weight.value
        if not weight.value > max(best * s.cut, <float>1e-30):
            break
        _keep(s, s.next + <uint32_t>~top, s.beams + kept, 1 / best, frame)
        kept, below = kept + 1, top
    # If no candidate has any weight, the beams stay as they were.
    s.count = kept or s.count


cdef inline int _trace(Search* s, int frames, uint8_t* bases) noexcept nogil:
    """Mark the best prefix's bases in their frames, and return the node that it grew from."""
    cdef int i, best = 0, node, limit = frames, length = 0
    for i in range(s.count):
        if s.beams[i].weight > s.beams[best].weight:
            best = i
    node = s.beams[best].node
    memset(bases, 0, frames)
    while s.nodes[node].parent >= 0:
        __builtin_prefetch(s.nodes + node - 3 * PREFETCH_FRAMES)
        s.emitted[length] = node
        length += 1
        node = s.nodes[node].parent
    for i in range(length):
        # Each base takes the frame in which it most likely began, as far as order allows.
        limit = max(min(s.nodes[s.emitted[i]].frame, limit - 1), length - 1 - i)
        bases[limit] = s.nodes[s.emitted[i]].base + 1
    return node


cdef inline bint _all_extend(Search* s, int base, int frame) noexcept nogil:
    """The usual frame, with one sure base: unless it repeats a beam's last, no beam can merge."""
    cdef int i, repeats = 0
    cdef Beam* beam
    for i in range(s.count):
        repeats |= (s.beams[i].base == base) & (s.beams[i].blank != s.beams[i].weight)
    if repeats:
        return False
    for i in range(s.count):
        beam = s.beams + i
        beam.node, beam.base, beam.blank = _child(s, beam.node, base, frame), base, 0
        _arrive(s.nodes + beam.node, beam.weight, frame)
    return True


cdef void _search_ctc(
    Search* s, const float* probabilities, int frames, float cut, uint8_t* bases, float* errors
) noexcept nogil:
    cdef int frame, i, base, last, likely_count, j
    cdef int[4] likely
    cdef const float* row
    cdef Beam* beam
    cdef float blank, repeat
    s.node_count = 0
    s.beams[0] = Beam(_add_node(s, -1, -1, -1), -1, -1, 0, 1, 1, 0)
    s.count = 1
    for frame in range(frames):
        row = probabilities + 5 * frame
        likely_count = 0
        for base in range(4):
            likely[likely_count] = base
            likely_count += row[1 + base] >= cut
        if likely_count == 0:
            # Only blanks: every beam is scaled alike, and their order stands.
            for i in range(s.count):
                s.beams[i].blank = s.beams[i].weight
            continue
        blank = row[0] * (row[0] >= cut)
        if likely_count == 1 and blank == 0 and _all_extend(s, likely[0], frame):
            continue
        s.next_count = 0
        for i in range(s.count):
            beam = s.beams + i
            repeat = row[1 + beam.base] * (row[1 + beam.base] >= cut)
            repeat *= beam.weight - beam.blank
            _offer(s, beam.node, 0, beam.base, 0, beam.weight * blank + repeat, beam.weight * blank, 0)
            s.next_count -= not beam.weight * blank + repeat > 0
        s.stays = s.next_count
        for i in range(s.count):
            beam = s.beams + i
            for j in range(likely_count):
                base = likely[j]
                _extend(s, i, base, 0, (beam.blank if base == beam.base else beam.weight) * row[1 + base])
        if s.next_count > s.width:
            _keep_best(s, frame)
        else:
            _keep_all(s, frame)
    _trace(s, frames, bases)
    for frame in range(frames - 1):
        # A base's probability may peak in the frame after its first.
        row = probabilities + 5 * frame + bases[frame]
        errors[frame] = 1 - max(row[0], row[5 * (bases[frame + 1] == 0)])
    errors[frames - 1] = 1 - probabilities[5 * (frames - 1) + bases[frames - 1]]


cdef inline int _rate_bases(
    const form* posterior, int frames, int states, int state,
    const uint8_t* bases, float* errors, int32_t* emitted,
) noexcept nogil:
    """A k-mer is doubtful as far as it is not expected exactly once around its frame."""
    cdef int frame, n, count = 0
    cdef float expected, first, second, third, fourth
    emitted[0] = -1
    for frame in range(frames):
        errors[frame] = 1
        emitted[count + 1] = frame
        count += bases[frame] != 0
    emitted[count + 1] = frames
    for n in range(1, count + 1):
        expected = 0
        for frame in range(max(emitted[n - 1] - 1, 0), min(emitted[n + 1] + 2, frames)):
            expected += _one_move(_row(posterior, frame, states), states, state, bases[emitted[n]])
        errors[emitted[n]] = min(abs(1 - expected), <float>1)
        state = (bases[emitted[n]] - 1) * (states // 4) + (state >> 2)
    # A wrong base spoils every k-mer that holds it, so the surest of them says the most.
    for n in range(1, count - 2):
        first, second = errors[emitted[n]], errors[emitted[n + 1]]
        third, fourth = errors[emitted[n + 2]], errors[emitted[n + 3]]
        errors[emitted[n]] = <float>0.5 * min(min(first, second), min(third, fourth)) + (
            <float>0.0625 * (first + second + third + fourth))
    return count


cdef inline void _run_beams(
    Search* s, const form* posterior, int frames, int states, bint steady
) noexcept nogil:
    cdef int frame, i, move, state, likely, quarter = states // 4
    cdef const form* row
    cdef float[5] moves
    cdef float share, total, surest
    for frame in range(frames):
        row = _row(posterior, frame, states)
        _spread(row, s.table)
        s.next_count, surest = 0, 0
        for i in range(s.count):
            _offer(s, s.beams[i].node, 0, 0, s.beams[i].state, 0, 0, 0)
        s.stays = s.count
        for i in range(s.count):
            state = s.beams[i].state
            # Dividing by the state's occupancy leaves P(move | state, the whole window).
            total = _moves(row, s.table, states, state, moves)
            surest = max(surest, total)
            share = s.beams[i].weight / (sqrtf(total) if steady else total)
            s.next[i].weight += moves[0] * share
            likely = 0
            for move in range(4):
                likely |= (moves[1 + move] * share > s.cut) << move
            while likely:
                move = __builtin_ctz(likely)
                likely &= likely - 1
                _extend(s, i, move, move * quarter + (state >> 2), moves[1 + move] * share)
        _keep_best(s, frame)
        _clear(row, s.table)
        if _unlisted(row, surest, 1) and frame + 1 < frames:
            s.beams[0].state = _nearest_listed(row + 1, states, s.beams[0].state)


include "three_beams.pxi"


cdef inline void _begin_crf(Search* s, const form* posterior, int states) noexcept nogil:
    cdef int state
    cdef float[5] moves
    cdef float total
    # Any state may start the window; the likeliest ones begin a trie each.
    s.node_count = 0
    _spread(posterior, s.table)
    for state in range(states):
        total = _moves(posterior, s.table, states, state, moves)
        s.next[state] = Beam(_add_node(s, -1, 0, -1), 0, 0, state, total, 0, 0)
    s.beams[0], s.count, s.next_count = s.next[0], 1, states
    _keep_best(s, 0)


cdef inline void _end_crf(Search* s, const form* posterior, int states) noexcept nogil:
    cdef int state = _trace(s, s.frames, s.bases)
    cdef int count = _rate_bases(posterior, s.frames, states, state, s.bases, s.errors, s.emitted)
    if s.paths.count:
        _seek_consensus(&s.paths, s.letters, s.table, posterior, s.frames, states, s.bases, s.errors)
        count = _rate_bases(posterior, s.frames, states, state, s.bases, s.errors, s.emitted)
    if s.rule:
        _size_runs(posterior, s.frames, states, s.bases, s.errors, s.rule, s.emitted + 1, count)


cdef vectorised _search_crf(
    Search** searches, int count, const form* posterior, Py_ssize_t step, int states, bint steady
) noexcept nogil:
    """`count` windows, which lie `step` apart."""
    cdef int i
    for i in range(count):
        _begin_crf(searches[i], posterior + i * step, states)
    if searches[0].width == 3 and steady:
        _run_three_beams(searches, count, posterior, step, states)
    else:
        for i in range(count):
            _run_beams(searches[i], posterior + i * step, searches[i].frames, states, steady)
    for i in range(count):
        _end_crf(searches[i], posterior + i * step, states)


cdef class _Workspace:
    cdef Search search

    def __cinit__(self, Py_ssize_t frames, int width, float cut, int states, int paths=0):
        if not 1 <= width <= MAX_WIDTH:
            raise ValueError(f"the beam width must be from 1 to {MAX_WIDTH}")
        self.search.width, self.search.cut = width, cut
        self.search.nodes = <Node*>malloc((frames * width + states) * sizeof(Node))
        self.search.beams = <Beam*>malloc((6 * width + states) * sizeof(Beam))
        self.search.emitted = <int32_t*>malloc((frames + 2) * sizeof(int32_t))
        self.search.keys = <uint64_t*>malloc((5 * width + states) * sizeof(uint64_t))
        self.search.table = <float*>malloc(sizeof(float) << 16)
        if not (
            self.search.nodes and self.search.beams and self.search.emitted and self.search.keys
            and self.search.table
        ):
            raise MemoryError
        self.search.next = self.search.beams + width
        cdef int i
        for i in range(PLACES * states):
            self.search.table[i] = UNLISTED
        if paths > 0:
            self._hold_paths(frames, (paths + LANES - 1) // LANES * LANES)

    cdef _hold_paths(self, Py_ssize_t frames, int count):
        cdef Py_ssize_t size = (frames + 1) * count
        cdef uint32_t* words = <uint32_t*>malloc((3 * size + count) * sizeof(uint32_t))
        self.search.paths = Paths(count, words, words + size, words + 2 * size, <int32_t*>words + 3 * size)
        self.search.letters = <Letter*>malloc(frames * sizeof(Letter))
        if not (words and self.search.letters):
            raise MemoryError

    def __dealloc__(self):
        free(self.search.nodes)
        free(self.search.beams)
        free(self.search.emitted)
        free(self.search.keys)
        free(self.search.table)
        free(self.search.paths.low)
        free(self.search.letters)


cdef _check(
    Py_ssize_t windows, Py_ssize_t frames, const int32_t[::1] lengths,
    uint8_t[:, ::1] bases, float[:, ::1] errors,
):
    cdef Py_ssize_t i, longest = min(frames, bases.shape[1], errors.shape[1])
    cdef bint fits = lengths.shape[0] == bases.shape[0] == errors.shape[0] == windows
    for i in range(lengths.shape[0]):
        fits &= 0 < lengths[i] <= longest
    if not fits:
        raise ValueError("the lengths and results do not fit the windows")


def search_ctc(
    const float[:, :, ::1] probabilities, const int32_t[::1] lengths, int width, float cut,
    uint8_t[:, ::1] bases, float[:, ::1] errors,
):
    if probabilities.shape[2] != 5:
        raise ValueError("plain CTC has 5 probabilities a frame")
    _check(probabilities.shape[0], probabilities.shape[1], lengths, bases, errors)
    cdef _Workspace space = _Workspace(probabilities.shape[1], width, 0, 1)
    cdef Py_ssize_t i
    with nogil:
        for i in range(lengths.shape[0]):
            _search_ctc(&space.search, &probabilities[i, 0, 0], lengths[i], cut, &bases[i, 0], &errors[i, 0])


ctypedef fused element:
    float
    uint8_t


cdef int _count_states(const element[:, :, ::1] posterior) except -1:
    cdef int moves = posterior.shape[2]
    if element is uint8_t:
        if moves != sizeof(BestMoves) or not posterior.shape[0]:
            raise ValueError("these are no windows of best moves")
        moves = 5 << 2 * min((<const BestMoves*>&posterior[0, 0, 0]).history, 6)
    if moves not in (80, 320, 1280, 5120):
        raise ValueError("the scores do not make a CRF of 2 to 5 bases")
    return moves // 5


def search_crf(
    const element[:, :, ::1] posterior, const int32_t[::1] lengths, int width, float cut,
    uint8_t[:, ::1] bases, float[:, ::1] errors, bint steady=False, int paths=0,
    const float[::1] rule=None,
):
    _check(posterior.shape[0], posterior.shape[1], lengths, bases, errors)
    cdef int states = _count_states(posterior), moves = 5 * states
    if rule is not None and rule.shape[0] != 5:
        raise ValueError("a rule is an offset and four steps")
    cdef Py_ssize_t first = 0, frames = posterior.shape[1], windows = lengths.shape[0]
    cdef int i, count = min(windows, TOGETHER)
    cdef Search* searches[TOGETHER]
    spaces = [_Workspace(frames, width, cut, states, paths) for i in range(count)]
    for i in range(count):
        searches[i] = &(<_Workspace>spaces[i]).search
        if rule is not None:
            searches[i].rule = &rule[0]
    with nogil:
        while first < windows:
            count = min(windows - first, TOGETHER)
            for i in range(count):
                searches[i].frames = lengths[first + i]
                searches[i].bases, searches[i].errors = &bases[first + i, 0], &errors[first + i, 0]
            if element is float:
                _search_crf(searches, count, &posterior[first, 0, 0], frames * moves, states, steady)
            else:
                _search_crf(
                    searches, count, <const BestMoves*>&posterior[first, 0, 0], frames, states, steady)
            first += count


def measure_runs(const element[:, :, ::1] posterior, uint8_t[::1] bases):
    cdef int states = _count_states(posterior), frames = bases.shape[0]
    if posterior.shape[0] != 1 or posterior.shape[1] != frames:
        raise ValueError("the bases are not those of this one window")
    cdef float[::1] extensions = np.zeros(frames, np.float32)
    cdef int32_t[::1] emitted = np.flatnonzero(bases).astype(np.int32)
    cdef int count = emitted.shape[0]
    if element is float:
        _size_runs(&posterior[0, 0, 0], frames, states, &bases[0], &extensions[0], NULL, &emitted[0], count)
    else:
        _size_runs(
            <const BestMoves*>&posterior[0, 0, 0], frames, states, &bases[0], &extensions[0], NULL,
            &emitted[0], count)
    return extensions.base


def look_up_qualities(
    float[:, ::1] errors, const int32_t[::1] lengths, const uint8_t[::1] table,
    uint8_t[:, ::1] qualities,
):
    _check(errors.shape[0], errors.shape[1], lengths, qualities, errors)
    cdef Py_ssize_t window, frame
    cdef int last = table.shape[0] - 1
    cdef FloatBits error
    with nogil:
        for window in range(lengths.shape[0]):
            for frame in range(lengths[window]):
                error.value = errors[window, frame]
                qualities[window, frame] = table[min(max(error.bits >> DROPPED_BITS, 0), last)]
