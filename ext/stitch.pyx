"""Joins the calls of each read's overlapping windows, and sums up its qualities."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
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


cdef Py_ssize_t _stitch(
    const uint8_t* bases, const uint8_t* qualities, Py_ssize_t windows, int width, int overlap,
    Py_ssize_t frames, uint8_t* letters, uint8_t* kept, uint8_t* moves,
) noexcept nogil:
    """Gives the number of bases."""
    cdef Py_ssize_t window, frame, first = 0, end, count = 0, hop = width - overlap
    for window in range(windows):
        end = frames - window * hop
        if window + 1 < windows:
            end = min(end, hop + _join(bases + hop, bases + width, overlap))
        for frame in range(first, end):
            moves[frame] = bases[frame] != 0
        for frame in range(first, end):
            letters[count], kept[count] = bases[frame], qualities[frame]
            count += moves[frame]
        first, bases, qualities, moves = end - hop, bases + width, qualities + width, moves + hop
    for frame in range(count):
        letters[frame] = c'A' + 2 * (letters[frame] > 1) + 4 * (letters[frame] > 2) + 13 * (letters[frame] > 3)
    return count


def stitch(const uint8_t[:, ::1] bases, const uint8_t[:, ::1] qualities, ends, frames, int overlap):
    cdef list strands = []
    cdef Py_ssize_t first = 0, stop, length, count, width = bases.shape[1], hop = width - overlap
    cdef Py_ssize_t room = max(frames, default=0) + 1
    cdef bytearray moves, scratch = bytearray(2 * room)
    cdef uint8_t* letters = scratch
    cdef uint8_t* entries
    if not 0 <= overlap <= hop or (qualities.shape[0], qualities.shape[1]) != (bases.shape[0], width):
        raise ValueError("the bases, qualities and overlap do not fit each other")
    as_array, dtype = np.frombuffer, np.dtype(np.uint8)
    for stop, length in zip(ends, frames, strict=True):
        if not first <= stop <= bases.shape[0] or (
            length and not (first < stop and (stop - first - 1) * hop <= length <= (stop - first) * hop + overlap)
        ):
            raise ValueError("the windows do not cover the frames")
        moves, count = bytearray(length), 0
        entries = moves
        if length:
            with nogil:
                count = _stitch(
                    &bases[first, 0], &qualities[first, 0], stop - first, width, overlap, length,
                    letters, letters + room, entries)
        strands.append((letters[:count].decode("ascii"), <bytes>letters[room : room + count], as_array(moves, dtype)))
        first = stop
    return strands


def base_frame(moves, Py_ssize_t base, Py_ssize_t bases):
    cdef Py_buffer view  # A typed memoryview takes longer to set up than all the rest.
    PyObject_GetBuffer(moves, &view, PyBUF_STRIDES)
    cdef bint forward = 2 * base < bases
    cdef Py_ssize_t frame = -1 if forward else view.len, left = base + 1 if forward else bases - base
    while left > 0 and view.ndim == view.itemsize == 1:
        frame += 1 if forward else -1
        if not 0 <= frame < view.len:
            break
        left -= (<const uint8_t*>view.buf)[frame * view.strides[0]] != 0
    PyBuffer_Release(&view)
    if left or not 0 <= base < bases:
        raise IndexError("the moves have no such base")
    return frame


cdef double[256] ERROR_OF
for _quality in range(256):
    ERROR_OF[_quality] = 10 ** (-_quality / 10)


def mean_error(bytes qualities, Py_ssize_t start):
    cdef const uint8_t* values = qualities
    cdef Py_ssize_t i, lane, size = len(qualities)
    cdef double[4] totals = [0, 0, 0, 0]
    if not 0 <= start < size:
        raise ValueError("there are no qualities to average")
    for i in range(start - start % 4, size, 4):
        for lane in range(4):
            totals[lane] += ERROR_OF[values[i + lane]] if start <= i + lane < size else 0
    return (totals[0] + totals[1] + totals[2] + totals[3]) / (size - start)
