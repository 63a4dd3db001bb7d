# Three numbers at once, in the compiler's portable vectors of four. Cython takes them for scalars, so
# what does not give its operands' type is a macro. A comparison gives -1 in each lane where it holds.
cdef extern from *:
    """
    #include <string.h>
    typedef float Floats __attribute__((vector_size(16)));
    typedef unsigned Words __attribute__((vector_size(16)));
    typedef unsigned short Shorts __attribute__((vector_size(16)));
    typedef unsigned char Bytes __attribute__((vector_size(8)));
    typedef unsigned long long Longs __attribute__((vector_size(16)));
    #define floats(a, b, c) ((Floats){a, b, c, 0})
    #define words(a, b, c) ((Words){a, b, c, 0})
    #define lane(v, i) ((v)[i])
    #define shuffled(v, a, b, c) ({ __typeof__(v) x = v; (__typeof__(v)){x[a], x[b], x[c], x[c]}; })
    /* By bytes, for which one quick instruction serves. `places` makes `at` from lane numbers. */
    #define places(lanes) ((lanes) * 0x04040404 + 0x03020100)
    #ifdef __clang__
    #define picked(v, at) ({ Words y = v, i = at >> 2 & 3; words(y[i[0]], y[i[1]], y[i[2]]); })
    #else
    typedef unsigned char Octets __attribute__((vector_size(16)));
    #define picked(v, at) ((Words)__builtin_shuffle((Octets)(v), (Octets)(at)))
    #endif
    #define bits_of(v) ((Words)(v))
    #define floats_of(v) ((Floats)(v))
    #define above(a, b) ((Words)((a) > (b)))
    #define equal(a, b) ((Words)((a) == (b)))
    #ifdef __SSE2__
    #include <emmintrin.h>
    #define greater _mm_max_ps
    #define roots _mm_sqrt_ps
    #define widened_at(p) ((Shorts)_mm_unpacklo_epi8(_mm_loadl_epi64((void*)(p)), (__m128i){0}))
    #else
    #define greater(a, b) ({ Floats p = a, q = b; (Floats)((p > q) & (Words)p | ~(p > q) & (Words)q); })
    #define roots(v) floats(sqrtf((v)[0]), sqrtf((v)[1]), sqrtf((v)[2]))
    #define widened_at(p) ({ Bytes v; memcpy(&v, p, 8); __builtin_convertvector(v, Shorts); })
    #endif
    #define shorts_at(p) ({ Shorts v; memcpy(&v, p, 16); v; })
    #define where_equal(v, key, values) ((Shorts)((v) == (key)) & (values))
    #define folded(v) (((Longs)(v))[0] | ((Longs)(v))[1])
    """
    ctypedef float Floats
    ctypedef unsigned Words
    ctypedef unsigned Shorts
    Floats floats(float, float, float) nogil
    Words words(unsigned, unsigned, unsigned) nogil
    float float_in "lane"(Floats, int) nogil
    int word_in "lane"(Words, int) nogil
    Words shuffled(Words, int, int, int) nogil
    Words places(Words) nogil
    Words picked(Words, Words) nogil
    Words bits_of(Floats) nogil
    Floats floats_of(Words) nogil
    Words above(Floats, Floats) nogil
    Words equal(Words, Words) nogil
    Floats greater(Floats, Floats) nogil
    Floats roots(Floats) nogil
    Shorts shorts_at(const uint16_t*) nogil
    Shorts widened_at(const uint8_t*) nogil
    Shorts where_equal(Shorts, uint16_t, Shorts) nogil
    uint64_t folded(Shorts) nogil


cdef inline Words either(Words condition, Words yes, Words no) noexcept nogil:
    return condition & yes | ~condition & no


cdef inline Floats only(Words condition, Floats values) noexcept nogil:
    return floats_of(condition & bits_of(values))
