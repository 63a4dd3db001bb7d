"""The network's two short convolutions and their gradients, for training on a CPU.

Values are [windows, frames, channels], zero outside the window. A head's width, or the channel
count of a depthwise convolution, must be a multiple of 8.
"""

import numpy as np

include "vector.pxi"

cdef extern from *:
    "typedef float eight __attribute__((vector_size(32), aligned(4))); static const eight ZEROS;"
    # Eight floats that C adds and multiplies lane by lane.
    ctypedef float eight
    const eight ZEROS


cdef struct Shape:
    int frames, channels, heads, size


cdef inline int _first_tap(int frame, Shape s) noexcept nogil:
    return max(0, s.size // 2 - frame)


cdef inline int _end_tap(int frame, Shape s) noexcept nogil:
    return min(s.size, s.frames - frame + s.size // 2)


cdef vectorised _dynamic(
    const float* values, const float* taps, float* result, Shape s, bint transposed
) noexcept nogil:
    cdef int frame, head, channel, k, width = s.channels // s.heads, half = s.size // 2
    # Transposed, each neighbour lends the tap with which it reaches this frame.
    cdef int step = s.heads * s.size - 1 if transposed else 1
    cdef int origin = s.size - 1 - half * s.heads * s.size if transposed else 0
    cdef int row, at
    cdef eight total
    for frame in range(s.frames):
        for head in range(s.heads):
            row = (frame * s.heads + head) * s.size + origin
            for channel in range(width // 8):
                at = frame * s.channels + head * width + channel * 8
                total = ZEROS
                for k in range(_first_tap(frame, s), _end_tap(frame, s)):
                    total += (<eight*>(values + at + (k - half) * s.channels))[0] * taps[row + k * step]
                (<eight*>(result + at))[0] = total


cdef vectorised _dynamic_taps(
    const float* values, const float* gradient, float* result, Shape s
) noexcept nogil:
    cdef int frame, head, channel, k, at, width = s.channels // s.heads
    cdef eight total
    cdef float* lane = <float*>&total
    for frame in range(s.frames):
        for head in range(s.heads):
            at = frame * s.channels + head * width
            for k in range(_first_tap(frame, s), _end_tap(frame, s)):
                total = ZEROS
                for channel in range(width // 8):
                    total += (<eight*>(gradient + at))[channel] * (
                        <eight*>(values + at + (k - s.size // 2) * s.channels))[channel]
                result[(frame * s.heads + head) * s.size + k] = (
                    ((lane[0] + lane[4]) + (lane[2] + lane[6]))
                    + ((lane[1] + lane[5]) + (lane[3] + lane[7])))


cdef vectorised _depthwise(
    const float* values, const float* taps, float* result, Shape s
) noexcept nogil:
    cdef int frame, channel, k, first, end, groups = s.channels // 8
    cdef const eight* row
    cdef eight total
    for frame in range(s.frames):
        first, end = _first_tap(frame, s), _end_tap(frame, s)
        row = <eight*>values + (frame - s.size // 2) * groups
        for channel in range(groups):
            total = ZEROS
            for k in range(first, end):
                total += row[k * groups + channel] * (<eight*>taps)[k * groups + channel]
            (<eight*>result)[frame * groups + channel] = total


cdef inline void _add_products(
    floats_in left, floats_in right, floats_out total, int count
) noexcept nogil:
    cdef int i
    for i in range(count):
        total[i] += left[i] * right[i]


cdef vectorised _add_depthwise_taps(
    const float* values, const float* gradient, float* result, Shape s
) noexcept nogil:
    cdef int frame, k
    for frame in range(s.frames):
        for k in range(_first_tap(frame, s), _end_tap(frame, s)):
            _add_products(
                values + (frame + k - s.size // 2) * s.channels,
                gradient + frame * s.channels,
                result + k * s.channels,
                s.channels)


cdef Shape _shape(const float[:, :, ::1] values, int heads, int size) except *:
    if values.shape[2] % (8 * heads):
        raise ValueError("a head's width must be a multiple of 8")
    return Shape(values.shape[1], values.shape[2], heads, size)


def dynamic(const float[:, :, ::1] values, const float[:, :, :, ::1] taps, bint transposed):
    cdef Shape s = _shape(values, taps.shape[2], taps.shape[3])
    cdef float[:, :, ::1] result = np.empty_like(values)
    with nogil:
        for window in range(values.shape[0]):
            _dynamic(&values[window, 0, 0], &taps[window, 0, 0, 0], &result[window, 0, 0], s, transposed)
    return result.base


def dynamic_tap_gradient(
    const float[:, :, ::1] values, const float[:, :, ::1] gradient, int heads, int size
):
    cdef Shape s = _shape(values, heads, size)
    cdef float[:, :, :, ::1] result = np.zeros((values.shape[0], s.frames, heads, size), np.float32)
    with nogil:
        for window in range(values.shape[0]):
            _dynamic_taps(&values[window, 0, 0], &gradient[window, 0, 0], &result[window, 0, 0, 0], s)
    return result.base


def depthwise(const float[:, :, ::1] values, const float[:, ::1] taps):
    cdef Shape s = _shape(values, 1, taps.shape[0])
    cdef float[:, :, ::1] result = np.empty_like(values)
    with nogil:
        for window in range(values.shape[0]):
            _depthwise(&values[window, 0, 0], &taps[0, 0], &result[window, 0, 0], s)
    return result.base


def depthwise_tap_gradient(const float[:, :, ::1] values, const float[:, :, ::1] gradient, int size):
    cdef Shape s = _shape(values, 1, size)
    cdef float[:, ::1] result = np.zeros((size, s.channels), np.float32)
    with nogil:
        for window in range(values.shape[0]):
            _add_depthwise_taps(&values[window, 0, 0], &gradient[window, 0, 0], &result[0, 0], s)
    return result.base
