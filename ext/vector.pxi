# A function declared `vectorised` is compiled once for each x86-64 vector width, and the loader
# picks the widest that the CPU has. Elsewhere it is compiled once; NEON is part of every arm64.
cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
    #define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
    #define RUNS_AVX512 __builtin_cpu_supports("x86-64-v4")
    #elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
    #define VECTORISED __attribute__((target_clones("avx2", "default")))
    #else
    #define VECTORISED
    #endif
    #ifndef RUNS_AVX512
    #define RUNS_AVX512 0
    #endif
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """
    ctypedef void vectorised "VECTORISED void"
    const bint RUNS_AVX512  # Whether that is the width that the loader picks.
    # Pointers that overlap no other argument, which a loop needs in order to be vectorised.
    ctypedef float* floats_out "float* __restrict__"
    ctypedef const float* floats_in "const float* __restrict__"


cdef union FloatBits:
    float value
    int bits


cdef inline float fast_exp(float x) noexcept nogil:
    """exp(x) to 4 parts in a million for |x| < 80, in arithmetic that vectorises."""
    cdef FloatBits power
    cdef float scaled = x * <float>1.44269504
    cdef int whole = <int>(scaled + <float>127.5)
    cdef float r = (scaled - <float>(whole - 127)) * <float>0.69314718
    power.bits = whole << 23
    return power.value * (<float>1 + r * (<float>1 + r * (<float>0.5 + r * (
        <float>0.16666667 + r * (<float>0.04166667 + r * <float>0.00833333)))))
