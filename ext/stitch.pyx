"""Joins the calls of each read's overlapping windows, and sums up its qualities."""

import numpy as np

from libc.stdint cimport uint8_t

cdef enum:
    BASES_BEFORE = 3
    BASES_AFTER = 2


cdef int _agreement(
    const uint8_t* left, const uint8_t* right, int at, int step, int end, int wanted
) noexcept nogil:
    """How many bases in a row the two calls share, going from frame `at` towards `end`."""
    cdef int i = at, j = at, count = 0
    while count < wanted:
        while i != end and not left[i]:
            i += step
        while j != end and not right[j]:
            j += step
        if i == end or j == end or left[i] != right[j]:
            break
        count, i, j = count + 1, i + step, j + step
    return count


cdef int _join(const uint8_t* left, const uint8_t* right, int overlap) noexcept nogil:
    """The frame nearest the overlap's middle at which both calls are at the same base.

    Cutting at a fixed frame would double or drop a base whose timing they disagree on.
    """
    cdef int attempt, at, score, best = overlap // 2, best_score = -1
    for attempt in range(overlap // 2):
        at = overlap // 2 + (attempt + 1) // 2 * (1 if attempt % 2 else -1)
        score = _agreement(left, right, at - 1, -1, -1, BASES_BEFORE)
        score += _agreement(left, right, at, 1, overlap, BASES_AFTER)
        if score > best_score:
            best, best_score = at, score
        if score == BASES_BEFORE + BASES_AFTER:
            break
    return best


def join(const uint8_t[::1] left, const uint8_t[::1] right):
    if left.shape[0] != right.shape[0]:
        raise ValueError("the calls are not of the same frames")
    return _join(&left[0], &right[0], left.shape[0])


cdef tuple _stitched(
    const uint8_t[:, ::1] bases, const uint8_t[:, ::1] qualities, int overlap, Py_ssize_t frames,
    uint8_t* moves,
):
    cdef Py_ssize_t windows = bases.shape[0], hop = bases.shape[1] - overlap
    if not (0 <= overlap <= hop and (windows - 1) * hop <= frames <= windows * hop + overlap) or (
        qualities.shape[0] != windows or qualities.shape[1] != bases.shape[1]
    ):
        raise ValueError("the windows do not cover the frames")
    cdef bytearray letter_buffer = bytearray(frames + 1), quality_buffer = bytearray(frames + 1)
    cdef uint8_t* letters = letter_buffer
    cdef uint8_t* kept = quality_buffer
    cdef const char* alphabet = b"-ACGT---"
    cdef Py_ssize_t window, frame, first = 0, end, count = 0
    cdef uint8_t base
    with nogil:
        for window in range(windows):
            end = frames - window * hop
            if window + 1 < windows:
                end = min(end, hop + _join(&bases[window, 0] + hop, &bases[window + 1, 0], overlap))
            for frame in range(first, end):
                base = bases[window, frame]
                letters[count], kept[count] = alphabet[base & 7], qualities[window, frame]
                moves[window * hop + frame] = base != 0
                count += base != 0
            first = end - hop
    return letters[:count].decode("ascii"), <bytes>kept[:count]


def stitch(const uint8_t[:, ::1] bases, const uint8_t[:, ::1] qualities, ends, frames, int overlap):
    cdef list strands = []
    cdef Py_ssize_t first = 0, stop, length
    cdef bytearray moves
    for stop, length in zip(ends, frames, strict=True):
        if not first <= stop <= bases.shape[0]:
            raise ValueError("the reads' windows are not the batch's")
        moves = bytearray(length)
        found = _stitched(bases[first:stop], qualities[first:stop], overlap, length, moves) if length else ("", b"")
        strands.append((*found, np.frombuffer(moves, np.uint8)))
        first = stop
    return strands


cdef double[256] ERROR_OF
for _quality in range(256):
    ERROR_OF[_quality] = 10 ** (-_quality / 10)


def mean_error(bytes qualities, Py_ssize_t start):
    cdef const uint8_t* values = qualities
    cdef Py_ssize_t i, size = len(qualities)
    cdef double[4] totals = [0, 0, 0, 0]
    if not 0 <= start < size:
        raise ValueError("there are no qualities to average")
    for i in range(start, size):
        totals[i & 3] += ERROR_OF[values[i]]
    return (totals[0] + totals[1] + totals[2] + totals[3]) / (size - start)
