"""Edit distance of many short patterns within one text, by Myers' bit vectors, a pattern a lane."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t, uint64_t

include "vector.pxi"

cdef enum:
    LANES = 8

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
    """
    # Four words that C works on lane by lane. The compiler does not find this form by itself, and
    # on AVX2 it would take a wider one apart word by word.
    ctypedef uint64_t lanes
    const lanes ZEROS


cdef struct Column:
    lanes rises, falls, score, best, end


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
    low.falls = high.falls = low.end = high.end = ZEROS
    low.score = low.best = (<lanes*>lengths)[0]
    high.score = high.best = (<lanes*>lengths)[1]
    low.rises, high.rises = ~ZEROS << (64 - low.score), ~ZEROS << (64 - high.score)
    for at in range(size):
        position += 1
        row = 2 * ROW_OF[text[at]]
        _step(&low, (<lanes*>matches)[row], position)
        _step(&high, (<lanes*>matches)[row + 1], position)
    (<lanes*>distances)[0], (<lanes*>distances)[1] = low.best, high.best
    (<lanes*>ends)[0], (<lanes*>ends)[1] = low.end, high.end


cdef class Patterns:
    cdef uint64_t[:, :, ::1] matches
    cdef int64_t[::1] lengths, distances, ends
    cdef tuple patterns
    cdef Py_ssize_t count

    def __init__(self, patterns):
        cdef Py_ssize_t number
        self.patterns, self.count = tuple(patterns), len(patterns)
        groups = self.count // LANES + (self.count % LANES > 0)
        self.matches = np.zeros((groups, 5, LANES), np.uint64)
        self.lengths = np.ones(groups * LANES, np.int64)
        self.distances, self.ends = np.empty((2, groups * LANES), np.int64)
        for number, pattern in enumerate(patterns):
            if not 0 < len(pattern) <= MAX_PATTERN:
                raise ValueError(f"a pattern has 1 to {MAX_PATTERN} bases")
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

    cdef int _run(self, str text) except -1:
        """Fills `distances` and `ends`, which the caller reads before it lets go of the GIL."""
        cdef bytes letters = text.encode("ascii", "replace")
        cdef const uint8_t* start = letters
        cdef Py_ssize_t group, size = len(letters)
        for group in range(self.matches.shape[0]):
            _search(
                &self.matches[group, 0, 0], &self.lengths[group * LANES], start, size,
                &self.distances[group * LANES], &self.ends[group * LANES])
        return 0

    def search(self, str text):
        cdef Py_ssize_t number
        # Made first, as making a list can start a collection, and so switch threads.
        cdef list distances = [0] * self.count, ends = [0] * self.count
        self._run(text)
        for number in range(self.count):
            distances[number], ends[number] = self.distances[number], self.ends[number]
        return distances, ends

    def nearest(self, str text, list twins=None):
        cdef Py_ssize_t number, twin, best = 0
        cdef int64_t rival = MAX_PATTERN
        self._run(text)
        for number in range(self.count):
            if self.distances[number] < self.distances[best]:
                best = number
        twin = best if twins is None else twins[best]
        for number in range(self.count):
            if number != best and number != twin:
                rival = min(rival, self.distances[number])
        return best, self.distances[best], self.ends[best], rival - self.distances[best]
