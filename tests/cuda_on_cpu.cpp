// Runs the CUDA kernels on the CPU. A block's threads are coroutines that take turns from one
// barrier to the next, in either order, so that a missing barrier changes the result.
#include <cmath>
#include <ucontext.h>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __expf expf
#define __logf logf

static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static ucontext_t launcher;
static std::vector<ucontext_t> threads;

static void __syncthreads() { swapcontext(&threads[threadIdx.x], &launcher); }
static void atomicAdd(float* target, float amount) { *target += amount; }

#if HALF_PRECISION
static float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short narrow(float wide) { return __builtin_bit_cast(unsigned short, (_Float16)wide); }
#endif

#include "kernels.cu"

typedef long long word;
typedef void Kernel(word, word, word, word, word, word, word, word, word, word, word);
static Kernel* kernel;
static const word* a;
static int running;

static void run_thread() {
    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    running--;
}

extern "C" void launch(Kernel* function, int blocks, int size, const word* arguments) {
    const int STACK = 1 << 16;
    std::vector<char> stacks((size_t)size * STACK);
    threads.resize(size);
    kernel = function, a = arguments, blockDim.x = size;
    for (blockIdx.x = 0; blockIdx.x < (unsigned)blocks; blockIdx.x++) {
        for (int i = 0; i < size; i++) {
            getcontext(&threads[i]);
            threads[i].uc_stack = {&stacks[(size_t)i * STACK], 0, STACK};
            threads[i].uc_link = &launcher;
            makecontext(&threads[i], run_thread, 0);
        }
        for (running = size; running;)
            for (int i = 0; i < size; i++) {
                threadIdx.x = blockIdx.x % 2 ? i : size - 1 - i;
                swapcontext(&launcher, &threads[threadIdx.x]);
            }
    }
}
