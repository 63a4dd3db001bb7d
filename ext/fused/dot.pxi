# The one piece that is written for each instruction set: every lane gains the dot product of its
# four activations (0 to 127) with four weights (signed bytes). GROUP outputs fill the registers.
#
# AVX2 has no such instruction. It sums pairs into two 16-bit halves, which are joined after a run of
# steps. `engine/backends/int8/weights.py` scales the weights so that no half can overflow in a run.
cdef extern from *:
    """
    #if defined(__aarch64__)
    #define GROUP 4
    #define vector_dot(sum, x, w) vdotq_s32((int32x4_t)sum, (int8x16_t)x, (int8x16_t)w)
    #elif defined(__AVX512VNNI__)
    #define GROUP 8  /* With more, GCC copies sums between registers, and Clang spills them. */
    #define vector_dot(sum, x, w) _mm512_dpbusd_epi32((__m512i)sum, (__m512i)x, (__m512i)w)
    #elif defined(__AVXVNNI__)
    #define GROUP 6
    #define vector_dot(sum, x, w) _mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)x, (__m256i)w)
    #else
    #define GROUP 4
    #define HALVES 1
    #define vector_dot(sum, x, w) \\
        _mm256_add_epi16((__m256i)sum, _mm256_maddubs_epi16((__m256i)x, (__m256i)w))
    #define vector_total(sum) _mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1))
    #endif
    #ifndef HALVES
    #define HALVES 0
    #define vector_total(sum) sum
    #endif
    /* Without the empty statement, GCC holds each sum twice, under two types, and spills them. */
    ALWAYS Bits in_register(Bits sum) { __asm__("" : REGISTER(sum)); return sum; }
    BY_PARTS(Words, dot(Words sum, Words a, Words b), in_register((Bits)vector_dot(sum.part[i], A, B)))
    BY_PARTS(Words, total_of(Words a), (Bits)vector_total(A))
    """
    enum:
        GROUP
        HALVES
    Words dot(Words sum, Words activations, Words weights) nogil
    Words total_of(Words sum) nogil
