"""Asks the CPU which of the fused kernel's instruction sets it has."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    static int has_avx2(void) {
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    }
    /* Older compilers have no names for the two VNNI flags. */
    static int has_vnni256(void) {
        unsigned a, b, c, d;
        return has_avx2() && __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1
            && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
    }
    static int has_vnni512(void) {
        unsigned a, b, c, d;
        return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl")
            && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")
            && __get_cpuid_count(7, 0, &a, &b, &c, &d) && c >> 11 & 1;
    }
    #else
    #define has_avx2() 0
    #define has_vnni256() 0
    #define has_vnni512() 0
    #endif
    #if defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define has_sdot() ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    #elif defined(__aarch64__) && defined(__APPLE__)
    #define has_sdot() 1
    #else
    #define has_sdot() 0
    #endif
    """
    bint has_avx2()
    bint has_vnni256()
    bint has_vnni512()
    bint has_sdot()


def instruction_sets():
    found = {"vnni512": has_vnni512(), "vnni256": has_vnni256(), "avx2": has_avx2(), "sdot": has_sdot()}
    return [name for name, present in found.items() if present]
