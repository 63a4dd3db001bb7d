# A row is one channel of a tile of 16 frames, held in as many of the CPU's vectors as that takes.
# Frames are the vector lanes, so no operation looks sideways, and each rounds as IEEE 754 says.
# Every instruction set therefore gives the same bits.
cdef extern from *:
    """
    #include <stdint.h>
    #if defined(__aarch64__)
    #include <arm_neon.h>
    #define VECTOR_LANES 4
    #define REGISTER "+w"
    #define vector_fma(a, b, c) vfmaq_f32(c, a, b)
    #define vector_min vminq_f32
    #define vector_max vmaxq_f32
    #define vector_sqrt vsqrtq_f32
    #define vector_of vdupq_n_f32
    #else
    #include <immintrin.h>
    #define REGISTER "+v"
    #if defined(__AVX512VNNI__)
    #define VECTOR_LANES 16
    #define X86(name) _mm512_##name
    #else
    #define VECTOR_LANES 8
    #define X86(name) _mm256_##name
    #endif
    #define vector_fma X86(fmadd_ps)
    #define vector_min X86(min_ps)
    #define vector_max X86(max_ps)
    #define vector_sqrt X86(sqrt_ps)
    #define vector_of X86(set1_ps)
    #endif

    #define TILE 16
    #define PARTS (TILE / VECTOR_LANES)
    #define VECTOR(type) type __attribute__((vector_size(4 * VECTOR_LANES), aligned(4), may_alias))
    typedef VECTOR(float) Floats;
    typedef VECTOR(int32_t) Signed;
    typedef VECTOR(uint32_t) Bits;
    typedef struct { Floats part[PARTS]; } Row;
    typedef struct { Bits part[PARTS]; } Words;

    #define ALWAYS static inline __attribute__((always_inline))
    #define EACH_PART _Pragma("GCC unroll 4") for (int i = 0; i < PARTS; i++)
    #define BY_PARTS(type, declaration, value) \\
        ALWAYS type declaration { type result; EACH_PART result.part[i] = value; return result; }
    #define A a.part[i]
    #define B b.part[i]
    BY_PARTS(Row, load(const float* at), ((const Floats*)at)[i])
    BY_PARTS(Row, row_of(float value), vector_of(value))
    BY_PARTS(Row, add(Row a, Row b), A + B)
    BY_PARTS(Row, subtract(Row a, Row b), A - B)
    BY_PARTS(Row, multiply(Row a, Row b), A * B)
    BY_PARTS(Row, divide(Row a, Row b), A / B)
    BY_PARTS(Row, multiply_add(Row a, Row b, Row c), vector_fma(A, B, c.part[i]))
    BY_PARTS(Row, least(Row a, Row b), vector_min(A, B))
    BY_PARTS(Row, most(Row a, Row b), vector_max(A, B))
    BY_PARTS(Row, root(Row a), vector_sqrt(A))
    BY_PARTS(Row, to_float(Words a), __builtin_convertvector((Signed)A, Floats))
    BY_PARTS(Row, from_bits(Words a), (Floats)A)
    BY_PARTS(Words, bits_of(Row a), (Bits)A)
    BY_PARTS(Words, load_words(const uint32_t* at), ((const Bits*)at)[i])
    BY_PARTS(Words, words_of(uint32_t value), (Bits){0} + value)
    BY_PARTS(Words, add_shifted(Words a, Words b, int shift), A + (B << shift))
    ALWAYS void store(float* at, Row a) { EACH_PART ((Floats*)at)[i] = A; }
    ALWAYS void store_words(uint32_t* at, Words a) { EACH_PART ((Bits*)at)[i] = A; }

    #if defined(__clang__)
    #define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
    #define PICK(a, b, ...) __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
    #endif
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    ALWAYS void transpose_four(float* out, long stride, const float* rows) {
        const Four* in = (const Four*)rows;
        Four a = in[0], b = in[TILE / 4], c = in[TILE / 2], d = in[3 * TILE / 4];
        Four ab = PICK(a, b, 0, 4, 1, 5), cd = PICK(c, d, 0, 4, 1, 5);
        *(Four*)out = PICK(ab, cd, 0, 1, 4, 5), *(Four*)(out + stride) = PICK(ab, cd, 2, 3, 6, 7);
        ab = PICK(a, b, 2, 6, 3, 7), cd = PICK(c, d, 2, 6, 3, 7), out += 2 * stride;
        *(Four*)out = PICK(ab, cd, 0, 1, 4, 5), *(Four*)(out + stride) = PICK(ab, cd, 2, 3, 6, 7);
    }
    """
    enum: TILE
    ctypedef struct Row:
        pass
    ctypedef struct Words:
        pass
    Row load(const float* at) nogil
    Row row_of(float value) nogil
    Row add(Row a, Row b) nogil
    Row subtract(Row a, Row b) nogil
    Row multiply(Row a, Row b) nogil
    Row divide(Row a, Row b) nogil
    Row multiply_add(Row a, Row b, Row c) nogil
    Row least(Row a, Row b) nogil
    Row most(Row a, Row b) nogil
    Row root(Row a) nogil
    Row to_float(Words a) nogil
    Row from_bits(Words a) nogil
    Words bits_of(Row a) nogil
    Words load_words(const uint32_t* at) nogil
    Words words_of(uint32_t value) nogil
    Words add_shifted(Words a, Words b, int shift) nogil
    void store(float* at, Row a) nogil
    void store_words(uint32_t* at, Words a) nogil
    void transpose_four(float* out, long stride, const float* rows) nogil


cdef struct Rows:
    # The channels of one tile. Where `stride` exceeds a tile, its neighbours lie on either side.
    float* first
    Py_ssize_t stride


cdef inline float* at(Rows rows, Py_ssize_t channel) noexcept nogil:
    return rows.first + channel * rows.stride


cdef inline Rows tile_at(const float* first) noexcept nogil:
    return Rows(<float*>first, TILE)


cdef inline Rows from_channel(Rows rows, Py_ssize_t channel) noexcept nogil:
    return Rows(at(rows, channel), rows.stride)


cdef inline Rows later(Rows rows, Py_ssize_t frames) noexcept nogil:
    return Rows(rows.first + frames, rows.stride)


cdef void clear(Rows rows, int channels) noexcept nogil:
    cdef int channel
    for channel in range(channels):
        store(at(rows, channel), row_of(0))


cdef void transpose(float* out, const float* tile, int channels) noexcept nogil:
    """From a tile to [frames, channels]."""
    cdef Py_ssize_t frames, quad
    for frames in range(TILE // 4):
        for quad in range(channels // 4):
            transpose_four(out + 4 * (frames * channels + quad), channels, tile + 4 * (quad * TILE + frames))


# Adding this rounds a float of under 2**22 to a whole number, which lands in its low bits.
cdef extern from *:
    const float ROUNDER "12582912.0f"
    const uint32_t ROUNDER_BITS "0x4B400000u"
