# The forward pass of `network/rescaler.py`, which a runtime's overhead would make four times slower.

from libc.math cimport expf, logf, tanhf

cdef extern from *:
    """
    typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));
    typedef float sixteen __attribute__((vector_size(64), may_alias));
    #define spread(to, x) (*(to) = (x) - (__typeof__(*(to))){0})
    #define rectify(v) ({ \
        typedef __typeof__(*(v) < 0) Bits; \
        *(v) = (__typeof__(*(v)))((Bits)*(v) & ~((Bits)*(v) >> 31)); })
    """
    # So many patches, which C works on lane by lane. Either width gives the same result.
    ctypedef float eight
    ctypedef double sixteen  # Only so that Cython tells the two apart.
    void spread(void* to, float value) noexcept nogil
    void rectify(void* values) noexcept nogil

ctypedef fused vector:
    eight
    sixteen

cdef enum:
    PATCH_STRIDE = 8
    PATCH_SAMPLES = 16
    HIDDEN = 32
    FOUND = 9  # a patch's weight, then its clues
    PRIOR_PATCHES = 10
    AT_ONCE = 16  # patches
    CHAINS = 8  # sums in flight

SHAPES = [
    (HIDDEN, PATCH_SAMPLES), (HIDDEN, HIDDEN), (HIDDEN, HIDDEN), (FOUND, HIDDEN), (HIDDEN, FOUND),
    (2, HIDDEN)]


cdef inline void _rows(
    vector* out, const vector* values, const float* weights, int outputs, int inputs, bint relu
) noexcept nogil:
    cdef vector[CHAINS] sums
    cdef int group, chain, i, parts = AT_ONCE * sizeof(float) // sizeof(vector)
    cdef int rows = CHAINS // parts
    for group in range((outputs + rows - 1) // rows):
        for chain in range(CHAINS):
            spread(&sums[chain], weights[chain // parts * (inputs + 1)])
        for i in range(inputs):
            for chain in range(CHAINS):
                sums[chain] += weights[chain // parts * (inputs + 1) + 1 + i] * values[parts * i + chain % parts]
        for chain in range(CHAINS):
            if relu:
                rectify(&sums[chain])
            out[group * CHAINS + chain] = sums[chain]
        weights += rows * (inputs + 1)


cdef inline const float* _layer(
    floats_out out, floats_in values, const float* weights, int outputs, int inputs, bint relu
) noexcept nogil:
    """Each row of weights begins with its bias. Gives the next layer's."""
    if RUNS_AVX512:
        _rows[sixteen](<sixteen*>out, <const sixteen*>values, weights, outputs, inputs, relu)
    else:
        _rows[eight](<eight*>out, <const eight*>values, weights, outputs, inputs, relu)
    return weights + (outputs + CHAINS - 1) // CHAINS * CHAINS * (inputs + 1)


cdef vectorised _correct(
    const float* weights, const int16_t* signal, int samples, float shift, float scale, float limit,
    float* result,
) noexcept nogil:
    cdef sixteen[2][HIDDEN] room
    cdef float* a = <float*>room[0]
    cdef float* b = <float*>room[1]
    cdef sixteen[FOUND] room_for_sums
    cdef float* sums = <float*>room_for_sums
    cdef float[AT_ONCE] trust
    cdef int16_t[(AT_ONCE + 1) * PATCH_STRIDE] last
    cdef const float* rest = weights
    cdef const int16_t* patch
    cdef Py_ssize_t block, first, half, lane, i, patches = (samples - PATCH_SAMPLES) // PATCH_STRIDE + 1
    cdef float total, gain = 1 / scale
    memset(sums, 0, sizeof(room_for_sums))
    memset(last, 0, sizeof(last))
    for block in range((patches + AT_ONCE - 1) // AT_ONCE):
        first = block * AT_ONCE * PATCH_STRIDE
        patch = signal + first
        if samples - first < (AT_ONCE + 1) * PATCH_STRIDE:
            patch = <int16_t*>memcpy(last, patch, (samples - first) * sizeof(int16_t))
        for half in range(2):  # With a stride that is their width, the compiler transposes in vectors.
            for lane in range(AT_ONCE):
                for i in range(PATCH_STRIDE):
                    b[(half * PATCH_STRIDE + i) * AT_ONCE + lane] = patch[(half + lane) * PATCH_STRIDE + i]
        for i in range(PATCH_SAMPLES * AT_ONCE):
            a[i] = min(max((b[i] - shift) * gain, -limit), limit)
        rest = _layer(b, a, weights, HIDDEN, PATCH_SAMPLES, True)
        rest = _layer(a, b, rest, HIDDEN, HIDDEN, True)
        rest = _layer(b, a, rest, HIDDEN, HIDDEN, True)
        rest = _layer(a, b, rest, FOUND, HIDDEN, False)
        for lane in range(AT_ONCE):
            trust[lane] = <float>(<int>lane < <int>(patches - block * AT_ONCE)) / (
                1 + fast_exp(-min(max(a[lane], <float>-60), <float>60)))
            sums[lane] += trust[lane]
        for i in range(1, FOUND):
            for lane in range(AT_ONCE):
                sums[i * AT_ONCE + lane] += trust[lane] * a[i * AT_ONCE + lane]
    # From here on, only the first lane counts.
    for i in range(FOUND):
        for lane in range(1, AT_ONCE):
            sums[i * AT_ONCE] += sums[i * AT_ONCE + lane]
    total = sums[0] + PRIOR_PATCHES
    for i in range(1, FOUND):
        sums[(i - 1) * AT_ONCE] = sums[i * AT_ONCE] / total
    sums[(FOUND - 1) * AT_ONCE] = logf(total / 100)
    rest = _layer(a, sums, rest, HIDDEN, FOUND, False)
    for i in range(HIDDEN):
        a[i * AT_ONCE] /= 1 + expf(-a[i * AT_ONCE])
    _layer(b, a, rest, 2, HIDDEN, False)
    for i in range(2):
        result[i] = <float>0.5 * tanhf(b[i * AT_ONCE] / 5)


cdef class Rescaler:
    cdef float[::1] weights

    def __init__(self, layers):
        if [(len(bias), weight.size // len(bias)) for weight, bias in layers] != SHAPES:
            raise ValueError("its layers are not a rescaler's")
        rows = (np.column_stack([bias, weight.reshape(len(bias), -1)]) for weight, bias in layers)
        self.weights = np.concatenate(
            [np.pad(each, ((0, (CHAINS - len(each) % CHAINS) % CHAINS), (0, 0))).ravel() for each in rows], dtype=np.float32)

    def __call__(self, const int16_t[::1] signal, float shift, float scale, float limit):
        cdef float[2] result
        if signal.shape[0] < PATCH_SAMPLES:
            raise ValueError("the signal is shorter than a patch")
        _correct(&self.weights[0], &signal[0], signal.shape[0], shift, scale, limit, result)
        return result[0], result[1]
