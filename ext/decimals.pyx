"""Rounds and prints numbers exactly as Python does, which takes several times as long. A record
and its row of the summary have ten of them."""

from libc.math cimport fabs, floor, log10, rint, signbit
from libc.stdint cimport int64_t

cdef double[10] POWERS = [1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9]


cdef inline int64_t _units(double value, int places) noexcept:
    """-1 for what is left to Python: it is negative, huge, or too near a tie to tell."""
    if signbit(value) or not 0 < places < 10:
        return -1
    value *= POWERS[places]
    return <int64_t>rint(value) if value < 1e12 and fabs(value - rint(value)) < 0.499 else -1


cpdef double rounded(double value, int places):
    cdef int64_t units = _units(value, places)
    return units / POWERS[places] if units >= 0 else round(<object>value, places)


def significant(double value, int digits):
    if not 0 < fabs(value) < 1e300:
        return value
    return rounded(value, digits - 1 - <int>floor(log10(fabs(value))))


def fixed(double value, int places):
    cdef char[16] text
    cdef int64_t units = _units(value, places)
    cdef int at = 16
    if units < 0:
        return format(value, f".{places}f")
    while units or at > 14 - places:
        at -= 1
        if at == 15 - places:
            text[at] = c'.'
        else:
            text[at], units = c'0' + units % 10, units // 10
    return (<char*>text)[at:16].decode("ascii")
