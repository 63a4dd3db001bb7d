"""Edit distance of many short patterns within one text, by Myers' bit vectors, a pattern a lane."""

from os.path import commonprefix

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

include "vector.pxi"

cdef enum:
    LANES = 8
    STEM = 32
    FEWEST_STEMS = 40  # With fewer patterns, working out their shared parts costs more than it saves.

MAX_PATTERN = 64
IUPAC = {
    "A": "A", "C": "C", "G": "G", "T": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT",
    "K": "GT", "M": "AC", "B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT",
}
cdef uint8_t[256] ROW_OF
for _code in range(256):
    ROW_OF[_code] = "ACGT".find(chr(_code).upper()) + 1 if _code < 128 else 0


cdef extern from *:
    """
    typedef unsigned long long lanes __attribute__((vector_size(32), aligned(8)));
    static const lanes ZEROS;
    #define first_lane(v) ((v)[0])
    #define barrier() __asm__ volatile("" ::: "memory")
    """
    # Four words that C works on lane by lane. The compiler does not find this form by itself, and
    # on AVX2 it would take a wider one apart word by word.
    ctypedef uint64_t lanes
    const lanes ZEROS
    int64_t first_lane(lanes values) noexcept nogil
    void barrier() noexcept nogil
    ctypedef uint32_t* words "uint32_t* __restrict__"
    ctypedef int32_t* counts "int32_t* __restrict__"


cdef struct Column:
    lanes rises, falls, score, best, end


cdef inline void _begin(Column* column, const lanes* lengths) noexcept nogil:
    column.falls = column.end = ZEROS
    column.score = column.best = lengths[0]
    column.rises = ~(~ZEROS >> lengths[0] - (lengths[0] >> 6) >> (lengths[0] >> 6))  # 64 is no shift.


cdef inline void _step(Column* column, lanes equal, lanes position) noexcept nogil:
    cdef lanes rises = column.rises, vertical = equal | column.falls
    cdef lanes horizontal = (((equal & rises) + rises) ^ rises) | equal
    cdef lanes up = column.falls | ~(horizontal | rises), down = rises & horizontal
    column.score += (up >> 63) - (down >> 63)
    column.rises = (down << 1) | ~(vertical | (up << 1))
    column.falls = (up << 1) & vertical
    # A score falls by at most 1, so a new best is the old one less 1.
    cdef lanes better = (column.score - column.best) >> 63
    column.best -= better
    column.end ^= (column.end ^ position) & (ZEROS - better)


cdef vectorised _search(
    const uint64_t* matches, const int64_t* lengths, const uint8_t* text, Py_ssize_t size,
    int64_t* distances, int64_t* ends,
) noexcept nogil:
    """Two halves side by side, as each step must wait for the one before it."""
    cdef Column low, high
    cdef lanes position = ZEROS
    cdef Py_ssize_t at, row
    _begin(&low, <lanes*>lengths)
    _begin(&high, <lanes*>lengths + 1)
    for at in range(size):
        position += 1
        row = 2 * ROW_OF[text[at]]
        _step(&low, (<lanes*>matches)[row], position)
        _step(&high, (<lanes*>matches)[row + 1], position)
    (<lanes*>distances)[0], (<lanes*>distances)[1] = low.best, high.best
    (<lanes*>ends)[0], (<lanes*>ends)[1] = low.end, high.end


cdef vectorised _scores(
    const uint64_t* matches, const int64_t* lengths, const uint8_t* text, Py_ssize_t size,
    int32_t* before, int32_t* after,
) noexcept nogil:
    """For each place in the text: the edits of lane 0's pattern if it ends there, and those of
    lane 4's, which is reversed, if it begins there."""
    cdef Column head, tail
    cdef Py_ssize_t at
    _begin(&head, <lanes*>lengths)
    _begin(&tail, <lanes*>lengths + 1)
    before[0], after[size] = lengths[0], lengths[4]
    for at in range(size):
        _step(&head, (<lanes*>matches)[2 * ROW_OF[text[at]]], ZEROS)
        _step(&tail, (<lanes*>matches)[2 * ROW_OF[text[size - 1 - at]] + 1], ZEROS)
        before[at + 1], after[size - 1 - at] = first_lane(head.score), first_lane(tail.score)


cdef vectorised _search_stems(
    const uint32_t* matches, Py_ssize_t count, const uint8_t* text, Py_ssize_t size,
    const int32_t* before, const int32_t* after, words all_rises, words all_falls, counts scores,
    counts best,
) noexcept nogil:
    """The same steps in half-words. The head's score comes in at the lowest bit."""
    cdef Py_ssize_t at, lane
    cdef uint32_t equal, rises, falls, zero, level, down, head_down, head_level
    cdef const uint32_t* row
    cdef int32_t tail
    for lane in range(count):
        all_rises[lane], all_falls[lane] = <uint32_t>-1, 0
        scores[lane], best[lane] = before[0] + STEM, before[0] + STEM + after[0]
    for at in range(size):
        row, tail = matches + count * ROW_OF[text[at]], after[at + 1] + <int32_t>at + 1
        head_down, head_level = before[at + 1] < before[at], before[at + 1] <= before[at]
        barrier()  # GCC would merge two steps' loops, and then fail to vectorise them.
        for lane in range(count):
            equal, rises, falls = row[lane] | head_down, all_rises[lane], all_falls[lane]
            zero = (((equal & rises) + rises) ^ rises) | equal | falls
            level, down = ~falls & (zero | rises), rises & zero  # `level` is where it does not go up.
            # Every step adds 1 less these two, and `tail` makes up for the 1s.
            scores[lane] += (<int32_t>level >> 31) + (<int32_t>down >> 31)
            best[lane] = min(best[lane], scores[lane] + tail)
            level = level << 1 | head_level
            all_rises[lane] = down << 1 | head_down | (~zero & level)
            all_falls[lane] = ~level & zero


def _aligned(Py_ssize_t rows, Py_ssize_t count):
    """Vectors that straddle cache lines would take half as long again."""
    space = np.empty(rows * count + 16, np.uint32)
    return space[(64 - space.ctypes.data % 64) // 4 :][: rows * count].reshape(rows, count)


cdef class _Stems:
    """Patterns that differ only within 32 bases, as barcodes in their flanks do. Twice as many
    then fit in a vector, and what they share is searched for once."""

    cdef Patterns shared
    cdef uint32_t[:, ::1] matches, state

    def __init__(self, patterns, Py_ssize_t head):
        cdef Patterns stems = Patterns([pattern[head : head + STEM] for pattern in patterns], False)
        self.shared = Patterns.__new__(Patterns)
        self.shared._fill([patterns[0][:head]] * 4 + [patterns[0][head + STEM :][::-1]])
        by_lane = np.asarray(stems.matches).swapaxes(0, 1).reshape(5, -1)
        self.matches, self.state = _aligned(5, by_lane.shape[1]), _aligned(4, by_lane.shape[1])
        np.asarray(self.matches)[:] = by_lane >> STEM

    cdef int run(self, const uint8_t* text, Py_ssize_t size, int64_t* distances) except -1:
        cdef bytearray scores = bytearray(2 * (size + 1) * sizeof(int32_t))
        cdef int32_t* before = <int32_t*><char*>scores
        cdef Py_ssize_t lane, count = self.matches.shape[1]
        _scores(&self.shared.matches[0, 0, 0], &self.shared.lengths[0], text, size, before, before + size + 1)
        _search_stems(
            &self.matches[0, 0], count, text, size, before, before + size + 1, &self.state[0, 0],
            &self.state[1, 0], <int32_t*>&self.state[2, 0], <int32_t*>&self.state[3, 0])
        for lane in range(count):
            distances[lane] = self.state[3, lane]
        return 0


cdef class Patterns:
    cdef uint64_t[:, :, ::1] matches
    cdef int64_t[::1] lengths, distances, ends
    cdef tuple patterns
    cdef Py_ssize_t count
    cdef _Stems stems

    def __init__(self, patterns, bint share=True):
        if not all([0 < len(pattern) <= MAX_PATTERN for pattern in patterns]):
            raise ValueError(f"a pattern has 1 to {MAX_PATTERN} bases")
        self._fill(patterns)
        if share and self.count >= FEWEST_STEMS and len(set(map(len, patterns))) == 1:
            head = min(len(commonprefix(patterns)), len(patterns[0]) - STEM)
            if head >= 0 and len({pattern[head + STEM :] for pattern in patterns}) == 1:
                self.stems = _Stems(patterns, head)

    cdef _fill(self, patterns):
        cdef Py_ssize_t number
        self.patterns, self.count = tuple(patterns), len(patterns)
        groups = self.count // LANES + (self.count % LANES > 0)
        self.matches = np.zeros((groups, 5, LANES), np.uint64)
        self.lengths = np.ones(groups * LANES, np.int64)
        self.distances, self.ends = np.empty((2, groups * LANES), np.int64)
        for number, pattern in enumerate(patterns):
            self.lengths[number] = len(pattern)
            # A pattern ends at its word's top bit. The bits below it match anything, at no cost.
            first = MAX_PATTERN - len(pattern)
            for row in range(5):
                self.matches[number // LANES, row, number % LANES] = (1 << first) - 1
            for position, letter in enumerate(pattern, first):
                for base in IUPAC[letter]:
                    self.matches[number // LANES, ROW_OF[ord(base)], number % LANES] |= (
                        <uint64_t>1 << <int>position)

    def __reduce__(self):
        return Patterns, (self.patterns,)

    cdef void _run(self, bytes text, Py_ssize_t first, Py_ssize_t stop) noexcept:
        """Fills `distances` and `ends`, which the caller reads before it lets go of the GIL."""
        cdef Py_ssize_t group
        for group in range(first, stop):
            _search(
                &self.matches[group, 0, 0], &self.lengths[group * LANES], text, len(text),
                &self.distances[group * LANES], &self.ends[group * LANES])

    def search(self, str text):
        cdef Py_ssize_t number
        # Made first, as making a list can start a collection, and so switch threads.
        cdef list distances = [0] * self.count, ends = [0] * self.count
        self._run(text.encode("ascii", "replace"), 0, self.matches.shape[0])
        for number in range(self.count):
            distances[number], ends[number] = self.distances[number], self.ends[number]
        return distances, ends

    def nearest(self, str text, list twins=None, int least_lead=0):
        cdef Py_ssize_t number, twin, best = 0
        cdef int64_t rival = MAX_PATTERN
        cdef bytes letters = text.encode("ascii", "replace")
        if self.stems is None:
            self._run(letters, 0, self.matches.shape[0])
        else:
            self.stems.run(letters, len(letters), &self.distances[0])
        for number in range(self.count):
            if self.distances[number] < self.distances[best]:
                best = number
        twin = best if twins is None else twins[best]
        for number in range(self.count):
            if number != best and number != twin:
                rival = min(rival, self.distances[number])
        cdef int64_t lead = rival - self.distances[best]
        if self.stems is not None and lead >= least_lead:  # They keep no ends.
            self._run(letters, best // LANES, best // LANES + 1)
        return best, self.distances[best], self.ends[best] if lead >= least_lead else -1, lead
