// Our CUDA kernels, built for the CPU. A block's threads are coroutines that take turns from one
// barrier to the next, in either order, so that a missing barrier changes the result.
#undef _FORTIFY_SOURCE  // It forbids jumps between stacks.
#include <cmath>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <ucontext.h>
#include <utility>

#include "kernel.h"

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __expf expf
#define __logf logf
#define __fdividef(a, b) ((a) / (b))

const int MOST_THREADS = 1024, STACK = 1 << 15;
static struct { unsigned x; } threadIdx, blockIdx, blockDim;
// Unlike swapcontext, a jump makes no system call.
static jmp_buf launcher, threads[MOST_THREADS];

static void __syncthreads() { if (!_setjmp(threads[threadIdx.x])) _longjmp(launcher, 1); }
template <typename T> static T atomicAdd(T* target, T amount) { return std::exchange(*target, *target + amount); }
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

#if HALF_PRECISION
static float widen(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short narrow(float wide) { return __builtin_bit_cast(unsigned short, (_Float16)wide); }
#endif

#include "kernels.cu"

static void (*body)(void**);
static void** arguments;
static int running;

static void run_thread() {
    __syncthreads();
    body(arguments);
    running--;
    _longjmp(launcher, 1);
}

static void resume(ucontext_t* first_time) {
    if (_setjmp(launcher)) return;
    if (first_time) setcontext(first_time);
    _longjmp(threads[threadIdx.x], 1);
}

static void run_blocks(unsigned blocks, unsigned size) {
    std::unique_ptr<char[]> stacks(new char[size * STACK]);
    ucontext_t start;
    blockDim.x = size;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < size; threadIdx.x++) {
            getcontext(&start);
            start.uc_stack = {&stacks[threadIdx.x * STACK], 0, STACK};
            makecontext(&start, run_thread, 0);
            resume(&start);
        }
        for (running = size; running;)
            for (unsigned i = 0; i < size; i++) {
                threadIdx.x = blockIdx.x % 2 ? i : size - 1 - i;
                resume(nullptr);
            }
    }
}

template <typename... Types, size_t... places>
static void call(void (*function)(Types...), void** values, std::index_sequence<places...>) {
    function(*(Types*)values[places]...);
}

template <auto function, typename... Types> static const Kernel* describe(void (*)(Types...)) {
    static const char sizes[] = {sizeof(Types)..., 0};
    static const Kernel kernel = {sizes, [](unsigned blocks, unsigned size, void** values) {
        body = [](void** values) { call(function, values, std::index_sequence_for<Types...>()); };
        arguments = values;
        run_blocks(blocks, size);
    }};
    return &kernel;
}

#define OFFER(function) if (!strcmp(name, #function)) return describe<function>(function);

extern "C" const Kernel* find_kernel(const char* name) {
    OFFER(scale_signal) OFFER(exponentiate)
#if STATES > 1
    OFFER(crf_best_moves) OFFER(crf_loss)
#endif
    return nullptr;
}
