"""Encodes a record's tags as SAM text, and a whole record as BAM (section 4.2 of SAM's specification).

htslib can only write to a file, but records are encoded in several processes and written by one.
"""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE, PyByteArray_Resize
from cpython.datetime cimport datetime, import_datetime
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, strchr

cdef enum:
    MOST_OPERATIONS = 65535
    ON_REFERENCE = 0b110001101  # M, D, N, = and X
    SKIP = 3
    SOFT_CLIP = 4

cdef uint8_t[256] NIBBLE_OF
for _code in range(256):
    _place = "=ACMGRSVTWYHKDBN".find(chr(_code).upper()[0])
    NIBBLE_OF[_code] = 15 if _place < 0 else _place
import_datetime()


cdef inline void _digits(char* text, int value, int count) noexcept:
    cdef int place
    for place in reversed(range(count)):
        text[place], value = c'0' + value % 10, value // 10


def iso_time(datetime time not None):
    cdef char[30] text
    memcpy(text, <const char*>b"0000-00-00T00:00:00.000+00:00", 30)
    _digits(text, time.year, 4)
    _digits(text + 5, time.month, 2)
    _digits(text + 8, time.day, 2)
    _digits(text + 11, time.hour, 2)
    _digits(text + 14, time.minute, 2)
    _digits(text + 17, time.second, 2)
    _digits(text + 20, time.microsecond // 1000, 3)
    return text[:29].decode("ascii")


cdef str _array_text(const uint8_t[::1] values):
    cdef bytearray text = bytearray(4 * values.shape[0])
    cdef char* letters = text
    cdef Py_ssize_t number, size = 0
    cdef uint8_t value
    for number in range(values.shape[0]):
        value, letters[size] = values[number], c','
        if value >= 100:
            size += 1
            letters[size] = c'0' + value // 100
        if value >= 10:
            size += 1
            letters[size] = c'0' + value // 10 % 10
        letters[size + 1] = c'0' + value % 10
        size += 2
    return letters[:size].decode("ascii")


def tag_text(tags):
    cdef list fields = []
    for head, value in tags:
        if (<str>head)[3] == "f":
            fields.append(f"{head}:{value:.9g}")
        elif (<str>head)[3] == "B":
            fields.append(f"{head}:c{_array_text(value)}")
        else:
            fields.append(f"{head}:{value}")
    return "\t".join(fields)


cdef inline char* _grow(bytearray out, Py_ssize_t size) except NULL:
    cdef Py_ssize_t used = PyByteArray_GET_SIZE(out)
    PyByteArray_Resize(out, used + size)
    return PyByteArray_AS_STRING(out) + used


cdef inline int _put(bytearray out, const void* data, Py_ssize_t size) except -1:
    memcpy(_grow(out, size), data, size)
    return 0


cdef inline int _put_text(bytearray out, str text) except -1:
    cdef Py_ssize_t size
    cdef const char* letters = PyUnicode_AsUTF8AndSize(text, &size)
    return _put(out, letters, size + 1)


cdef int _put_tag(bytearray out, str head, value) except -1:
    cdef char[4] start = [<char><Py_UCS4>head[0], <char><Py_UCS4>head[1], <char><Py_UCS4>head[3], c'c']
    cdef int64_t whole
    cdef float real
    cdef int32_t count
    cdef int width
    if start[2] == c'i':  # In the smallest type that holds it, as htslib does.
        whole = value
        if not -(<int64_t>1 << 31) <= whole < <int64_t>1 << 32:
            raise ValueError(f"{head}:{value} is too large for BAM")
        width = (whole > 255 or whole < -128) + (whole > 65535 or whole < -32768)
        start[2] = (<const char*>b"CSIcsi")[width + 3 * (whole < 0)]
        _put(out, start, 3)
        return _put(out, &whole, 1 << width)
    _put(out, start, 4 if start[2] == c'B' else 3)
    if start[2] == c'f':
        real = value
        return _put(out, &real, 4)
    if start[2] == c'B':
        count = len(value)
        _put(out, &count, 4)
        out += value
        return 0
    if start[2] == c'A':
        out.append(ord(value))
        return 0
    return _put_text(out, value)


cdef int _bin(int64_t start, int64_t last) noexcept:
    cdef int level
    for level in range(5, 0, -1):
        if start >> 29 - 3 * level == last >> 29 - 3 * level:
            return ((1 << 3 * level) - 1) // 7 + (start >> 29 - 3 * level)
    return 0


def bam_record(
    str name, int flag, int contig, int position, int mapping_quality, str cigar, str sequence,
    bytes qualities, tags,
):
    cdef Py_ssize_t i, size, length
    cdef const char* text = PyUnicode_AsUTF8AndSize(cigar, &size)
    cdef const uint8_t* bases = <const uint8_t*>PyUnicode_AsUTF8AndSize(sequence, &length)
    cdef const char* kinds = b"MIDNSHP=X"
    cdef const char* kind
    cdef bytearray operations = bytearray(), out = bytearray(36)
    cdef uint32_t operation, count = 0, span = 0
    for i in range(size):
        kind = strchr(kinds, text[i])
        if kind:
            span += count * (ON_REFERENCE >> (kind - kinds) & 1)
            operation, count = count << 4 | kind - kinds, 0
            _put(operations, &operation, 4)
        else:
            count = 10 * count + text[i] - c'0'
    count = len(operations) // 4
    _put_text(out, name)
    cdef uint32_t name_size = len(out) - 36
    if name_size > 255 or len(qualities) != length:
        raise ValueError("a name is too long, or the qualities are not the bases'")
    # An ultra-long read's CIGAR goes in a tag, and a stand-in of the same lengths takes its place.
    cdef uint32_t[2] stand_in = [length << 4 | SOFT_CLIP, span << 4 | SKIP]
    if count > MOST_OPERATIONS:
        _put(out, stand_in, 8)
    else:
        out += operations
    cdef uint8_t* packed = <uint8_t*>_grow(out, (length + 1) // 2)
    for i in range(length // 2):
        packed[i] = NIBBLE_OF[bases[2 * i]] << 4 | NIBBLE_OF[bases[2 * i + 1]]
    if length % 2:
        packed[length // 2] = NIBBLE_OF[bases[length - 1]] << 4
    _put(out, <const char*>qualities, length)
    for head, value in tags:
        _put_tag(out, head, value)
    if count > MOST_OPERATIONS:
        _put(out, <const char*>b"CGBI", 4)
        _put(out, &count, 4)
        out += operations
    cdef uint32_t[9] fixed = [
        len(out) - 4, contig, position,
        <uint32_t>_bin(position, <int64_t>position + max(span, <uint32_t>1) - 1) << 16 | mapping_quality << 8 | name_size,
        flag << 16 | (2 if count > MOST_OPERATIONS else count), length, <uint32_t>-1, <uint32_t>-1, 0]
    memcpy(PyByteArray_AS_STRING(out), fixed, sizeof(fixed))
    return bytes(out)
