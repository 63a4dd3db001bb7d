# Each piece alone, for the tests. Arrays are [channels, frames], and a call does the tile that
# begins at `frame`. Nothing checks their sizes.

cdef Rows rows_of(array, Py_ssize_t frame) except *:
    return Rows(floats(array) + frame, array.shape[1])


def probe_product(out, values, packed, frame, adding=False, norm_width=0):
    """Gives the codes, four to a word, and each frame's step and middle."""
    quads, scales = np.empty((len(values) // 4, TILE), np.uint32), np.empty((2, TILE), np.float32)
    cdef Matrix matrix = matrix_of(packed)
    cdef Codes codes
    cdef Norm norm
    codes.quads = <uint32_t*>address(quads, "uint32")
    if norm_width:
        measure_norm(&norm, rows_of(values, frame), len(values), norm_width, NORM_EPSILON)
        quantise_normed(&codes, rows_of(values, frame), len(values), &norm)
    else:
        quantise(&codes, rows_of(values, frame), len(values))
    if adding:
        add_product(rows_of(out, frame), &matrix, &codes)
    else:
        product(rows_of(out, frame), &matrix, &codes)
    store(floats(scales), codes.step)
    store(floats(scales) + TILE, codes.middle)
    return quads, *scales


def probe_gate(out, values, gates, frame):
    gate(rows_of(out, frame), rows_of(values, frame), rows_of(gates, frame), len(out))


def probe_softmax(values, frame):
    softmax(rows_of(values, frame), len(values))


def probe_weigh_moves(values, frame):
    weigh_moves(rows_of(values, frame), len(values), CRF_SCORE_LIMIT)


def probe_attend(out, queries, keys, values, bias, first_key, frame):
    affinity = np.empty_like(bias)
    attend(
        rows_of(out, frame), rows_of(queries, frame), rows_of(keys, first_key),
        rows_of(values, first_key), len(out), len(bias), floats(bias), rows_of(affinity, 0))


def probe_convolve_dynamic(out, values, taps, frame):
    convolve_dynamic(rows_of(out, frame), rows_of(values, frame), len(out), rows_of(taps, frame), len(taps))


def probe_convolve_depthwise(out, values, taps, frame):
    convolve_depthwise(rows_of(out, frame), rows_of(values, frame), len(out), floats(taps), len(taps) - 1)
