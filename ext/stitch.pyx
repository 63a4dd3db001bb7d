"""Joins the calls of a read's overlapping windows."""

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


def stitch(const uint8_t[:, ::1] bases, const uint8_t[:, ::1] qualities, int overlap, Py_ssize_t frames):
    cdef Py_ssize_t windows = bases.shape[0], hop = bases.shape[1] - overlap
    if not (0 <= overlap <= hop and (windows - 1) * hop <= frames <= windows * hop + overlap) or (
        qualities.shape[0] != windows or qualities.shape[1] != bases.shape[1]
    ):
        raise ValueError("the windows do not cover the frames")
    cdef uint8_t[::1] moves = np.empty(frames, np.uint8)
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
    return letters[:count].decode("ascii"), <bytes>kept[:count], moves.base
