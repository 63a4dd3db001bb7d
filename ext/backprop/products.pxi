# Matrix products in 16-bit integers, which a CPU multiplies twice as fast as floats. An array is
# rounded to 12 bits of its largest value, which is about as fine as BF16. Part of kernel.pyx.

cdef enum:
    LARGEST = 2046
    RUN_PAIRS = 256  # So many pairs of products fit in 32 bits.
    DITHERS = 1024

# Rounding is dithered. Otherwise a gradient's many small values would all become zero.
cdef float[::1] DITHER = (np.random.default_rng(0).permutation(DITHERS) / DITHERS - 0.4995)[
    np.arange(DITHERS + WIDE) % DITHERS].astype(np.float32)


cdef float _largest(Grid values) noexcept nogil:
    """As integers, by which a NaN is larger than any number, and so is not lost."""
    cdef Py_ssize_t row, column
    cdef const int32_t* bits
    cdef FloatBits largest
    cdef int32_t most = 0
    for row in range(values.rows):
        bits = <int32_t*>_at(values, row, 0)
        for column in range(values.columns):
            most = max(most, bits[column] & 0x7FFFFFFF)
    largest.bits = max(most, 0x0D000000)  # 1e-31, so that zeros have a unit too
    return largest.value


cdef class Codes:
    """An array in integers: for each 16 columns, each pair of rows, interleaved."""

    cdef int32_t* words
    cdef Py_ssize_t rows, columns
    cdef float unit

    def __dealloc__(self):
        free(self.words)

    cdef void _round(self, Grid values, ShortRow* by_row) noexcept nogil:
        """`by_row`, if given, gets them too: for each TALL rows, each 16 columns, row by row."""
        cdef FloatBits largest
        cdef Py_ssize_t row, column, tiles = values.columns // WIDE * TALL
        cdef int down, part
        cdef Words[2][PARTS] codes
        cdef Words* pairs
        largest.value = _largest(values)
        self.unit = largest.value / LARGEST
        cdef Floats gain = floats_of(1 / self.unit)
        cdef const float* dither = &DITHER[0]
        cdef uint32_t random = largest.bits
        for row in range(0, values.rows, 2):
            for column from 0 <= column < values.columns by WIDE:
                random = random * 1664525u + 1013904223u
                for down in range(2):
                    for part in range(PARTS):
                        codes[down][part] = rounded(multiply_add(
                            load(_at(values, row + down, column + LANES * part)), gain,
                            load(dither + (random >> 22 - 10 * down) % DITHERS + LANES * part)))
                    if by_row:
                        by_row[row // TALL * tiles + column // WIDE * TALL + row % TALL + down] = (
                            narrowed(codes[down]))
                pairs = <Words*>self._panel(column, row // 2)
                for part in range(PARTS):
                    pairs[part] = interleaved(codes[0][part], codes[1][part])

    cdef inline int32_t* _panel(self, Py_ssize_t column, Py_ssize_t pair) noexcept nogil:
        return self.words + (column // WIDE * (self.rows // 2) + pair) * WIDE + column % WIDE


cdef Codes _room_for(Grid values):
    cdef Codes codes = Codes()
    codes.rows, codes.columns = values.rows, values.columns
    codes.words = <int32_t*>aligned_memory(2 * values.rows * values.columns, 64)
    if not codes.words:
        raise MemoryError
    return codes


def encode(float[:, :] values):
    cdef Grid grid = _grid(values)
    cdef Codes codes = _room_for(grid)
    codes._round(grid, NULL)
    return codes


cdef inline void _tile(
    Grid out, const float* bias, bint adding, float unit,
    const int32_t* left, bint left_transposed, const Words* right, int pairs,
) noexcept nogil:
    cdef Words[TALL][PARTS] sums
    cdef Floats start
    cdef int row, part, i, group
    for row in range(TALL):
        for part in range(PARTS):
            sums[row][part] = words_of(0)
    for group in range(pairs // 4):
        for i in range(4):
            for row in range(TALL):
                for part in range(PARTS):
                    sums[row][part] = add_pair_products(
                        sums[row][part],
                        left + (i * WIDE + row if left_transposed else row * 8 + i),
                        right[PARTS * i + part])
        left += 4 * WIDE if left_transposed else 4 + group % 2 * (8 * TALL - 8)
        right += 4 * PARTS
    for row in range(TALL):
        for part in range(PARTS):
            start = load(bias + LANES * part) if bias else floats_of(0)
            if adding:
                start = add(start, load(_at(out, row, LANES * part)))
            store(
                _at(out, row, LANES * part),
                multiply_add(to_floats(sums[row][part]), floats_of(unit), start))


cdef void _multiply(
    Grid out, const int32_t* left, float unit, Codes right, const float* bias, bint adding
) noexcept nogil:
    cdef Py_ssize_t band, first, row, column, pairs = right.rows // 2
    cdef Grid tile = out
    # A band of rows stays in the nearest cache while all the weights go by.
    for band from 0 <= band < out.rows by WIDE:
        for first from 0 <= first < pairs by RUN_PAIRS:
            for column from 0 <= column < out.columns by WIDE:
                for row from band <= row < band + WIDE by TALL:
                    tile.first = _at(out, row, column)
                    _tile(
                        tile, bias + column if bias and not first else NULL, adding or first,
                        unit * right.unit, left + row * pairs + first * TALL, False,
                        <Words*>right._panel(column, first), min(pairs - first, RUN_PAIRS))


def multiply(
    float[:, :] values, Codes weights not None, float[::1] bias, float[:, :] out, bint adding
):
    """Sets `out` to `values @ weights + bias`, or adds that. Gives the codes of `values`."""
    cdef Grid left = _sized(values, values.shape[0], weights.rows)
    cdef Grid result = _sized(out, left.rows, weights.columns)
    if bias is not None and bias.shape[0] != weights.columns:
        raise ValueError("the bias does not fit the weights")
    cdef Codes codes = _room_for(left), by_row = _room_for(left)
    cdef const float* start = NULL if bias is None else &bias[0]
    with nogil:
        codes._round(left, <ShortRow*>by_row.words)
        _multiply(result, by_row.words, codes.unit, weights, start, adding)
    return codes


def add_outer_products(Codes left not None, Codes right not None, float[:, :] out):
    """Adds `left.T @ right` to `out`."""
    cdef Grid result = _sized(out, left.columns, right.columns), tile = result
    cdef Py_ssize_t first, band, row, column, pairs = left.rows // 2
    if left.rows != right.rows:
        raise ValueError("the two differ in rows")
    with nogil:
        for first from 0 <= first < pairs by RUN_PAIRS:
            for band from 0 <= band < result.rows by WIDE:
                for column from 0 <= column < result.columns by WIDE:
                    for row from band <= row < band + WIDE by TALL:
                        tile.first = _at(result, row, column)
                        _tile(
                            tile, NULL, True, left.unit * right.unit,
                            left._panel(row, first), True,
                            <Words*>right._panel(column, first), min(pairs - first, RUN_PAIRS))
