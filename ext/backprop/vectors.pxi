# All that differs between the instruction sets. A row of WIDE numbers is PARTS vectors of LANES,
# and the sums of TALL such rows fit in the registers. Part of kernel.pyx.

cdef extern from *:
    """
    #include <immintrin.h>
    #ifdef __AVX512VNNI__
    #define LANES 16
    #define TALL 16
    #define VECTOR(name) _mm512_##name
    typedef __m512 Floats;
    typedef __m512i Words;
    #define interleaved(a, b) _mm512_mask_blend_epi16(0xAAAAAAAA, a, _mm512_slli_epi32(b, 16))
    #define narrowed(row) _mm512_cvtepi32_epi16((row)[0])
    #else
    #define LANES 8
    #define TALL 4
    #define VECTOR(name) _mm256_##name
    typedef __m256 Floats;
    typedef __m256i Words;
    #define interleaved(a, b) _mm256_blend_epi16(a, _mm256_slli_epi32(b, 16), 0xAA)
    #define narrowed(row) _mm256_permute4x64_epi64(_mm256_packs_epi32((row)[0], (row)[1]), 0xD8)
    #endif
    #define WIDE 16
    #define PARTS (WIDE / LANES)

    /* Without the empty statement, GCC reorders the sums and spills them. */
    static inline Words held(Words sum) { __asm__ volatile("" : "+v"(sum)); return sum; }
    static inline Words add_pair_products(Words sum, const int* pair, Words others) {
    #ifdef __AVX512VNNI__
        /* GCC 12 would load the pair by an instruction of its own. */
        __asm__("vpdpwssd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(others), "m"(*pair));
        return sum;
    #else
        return held(_mm256_add_epi32(sum, held(_mm256_madd_epi16(_mm256_set1_epi32(*pair), others))));
    #endif
    }
    """
    enum:
        LANES
        TALL
        WIDE
        PARTS
    ctypedef struct Floats:
        pass
    ctypedef struct Words:
        pass
    ctypedef struct ShortRow "__m256i":
        pass
    Floats load "VECTOR(loadu_ps)"(const float*) nogil
    void store "VECTOR(storeu_ps)"(float*, Floats) nogil
    Floats floats_of "VECTOR(set1_ps)"(float) nogil
    Floats add "VECTOR(add_ps)"(Floats, Floats) nogil
    Floats multiply_add "VECTOR(fmadd_ps)"(Floats, Floats, Floats) nogil
    Floats to_floats "VECTOR(cvtepi32_ps)"(Words) nogil
    Words rounded "VECTOR(cvtps_epi32)"(Floats) nogil
    Words words_of "VECTOR(set1_epi32)"(int) nogil
    Words interleaved(Words, Words) nogil
    ShortRow narrowed(const Words*) nogil
    Words add_pair_products(Words sum, const int32_t* pair, Words others) nogil
    void* aligned_memory "_mm_malloc"(size_t, size_t) nogil
