// The work around the network that a GPU takes from the host. NVRTC compiles it at run time, so
// it includes no header. Scores are laid out as in ext/crf.pyx, which these kernels mirror.
// Defined by the caller: STATES (1 for plain CTC), HALF_PRECISION, CODES_PER_NAT, SIGNAL_LIMIT.
// NOT YET RUN ON A GPU: the tests compile it, and run it on CPU threads.

#if HALF_PRECISION
typedef unsigned short value;
#ifdef __CUDACC__
__device__ float widen(value half) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(half));
    return wide;
}
__device__ value narrow(float wide) {
    value half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(wide));
    return half;
}
#endif
#else
typedef float value;
__device__ float widen(value same) { return same; }
__device__ value narrow(float same) { return same; }
#endif

typedef long long index_t;
#define MOVES (5 * STATES)

// One block a window.
extern "C" __global__ void scale_signal(
    const short* raw, const float* scaling, value* signal, int samples
) {
    const float shift = scaling[2 * blockIdx.x], scale = scaling[2 * blockIdx.x + 1];
    const index_t first = (index_t)blockIdx.x * samples;
    for (int i = threadIdx.x; i < samples; i += blockDim.x) {
        const float scaled = (raw[first + i] - shift) / scale;
        signal[first + i] = narrow(fminf(fmaxf(scaled, -SIGNAL_LIMIT), SIGNAL_LIMIT));
    }
}

// Plain CTC, one block a window.
extern "C" __global__ void exponentiate(const value* scores, float* posterior, int frames) {
    const index_t first = (index_t)blockIdx.x * frames * MOVES;
    for (int i = threadIdx.x; i < frames * MOVES; i += blockDim.x)
        posterior[first + i] = __expf(widen(scores[first + i]));
}

#if STATES > 1
// Each thread has one state. Gives the weights of its moves, and their sum.
__device__ float weigh_moves(const value* row, const float* later, float* weights) {
    const int state = threadIdx.x;
    float total = weights[0] = __expf(widen(row[state])) * later[state];
    for (int base = 0; base < 4; base++) {
        const float onward = later[base * (STATES / 4) + state / 4];
        total += weights[1 + base] = __expf(widen(row[(1 + base) * STATES + state])) * onward;
    }
    return total;
}

// Both passes over one window, with STATES threads. `backward` is [frames + 1, STATES] of scratch.
// Returns the log of the weight of all paths.
template <typename Store>
__device__ float crf_passes(const value* scores, float* backward, int frames, Store store) {
    __shared__ float later[2][STATES];
    __shared__ float arriving[2][4 * STATES];
    const int state = threadIdx.x;
    float weights[5];
    double log_scale = 0;
    later[frames % 2][state] = backward[frames * STATES + state] = 1;
    __syncthreads();
    for (int frame = frames - 1; frame >= 0; frame--) {
        // Any state leads to any other within a few bounded moves, so one state's weight is a
        // safe scale, and it needs no reduction.
        const float* next = later[1 - frame % 2];
        const float total = weigh_moves(scores + (index_t)frame * MOVES, next, weights) / next[0];
        log_scale += logf(next[0]);
        later[frame % 2][state] = backward[frame * STATES + state] = total;
        __syncthreads();
    }
    float all_paths = 0;
    for (int other = 0; other < STATES; other++) all_paths += later[0][other];
    float occupancy = later[0][state] / all_paths;
    for (int frame = 0; frame < frames; frame++) {
        const float* next = backward + (frame + 1) * STATES;
        const float share = occupancy / weigh_moves(scores + (index_t)frame * MOVES, next, weights);
        float* arrivals = arriving[frame % 2];
        for (int move = 0; move < 5; move++) {
            weights[move] *= share;
            store((index_t)frame * MOVES + move * STATES + state, weights[move]);
            if (move) arrivals[(move - 1) * STATES + state] = weights[move];
        }
        __syncthreads();
        const float* own = arrivals + 4 * state;
        occupancy = fmaxf(weights[0] + (own[0] + own[1]) + (own[2] + own[3]), 1e-15f);
    }
    return (float)(log_scale + logf(all_paths));
}

struct StoreCode {
    unsigned char* codes;
    __device__ void operator()(index_t at, float probability) const {
        const float code = -CODES_PER_NAT * __logf(fmaxf(probability, 1e-20f)) + 0.5f;
        codes[at] = (unsigned char)fminf(fmaxf(code, 0.0f), 255.0f);
    }
};

struct StoreFloat {
    float* values;
    __device__ void operator()(index_t at, float probability) const { values[at] = probability; }
};

// For calling: a quarter of the bytes of FP32 scores to download, and no passes left for the host.
extern "C" __global__ void __launch_bounds__(STATES) crf_codes(
    const value* scores, float* backward, unsigned char* codes, int frames
) {
    const index_t window = blockIdx.x, first = window * frames * MOVES;
    crf_passes(scores + first, backward + window * (frames + 1) * STATES, frames, StoreCode{codes + first});
}

__device__ float log_add(float a, float b) { return fmaxf(a, b) + log1pf(__expf(-fabsf(a - b))); }

#define NEVER -1e30f

// For training: the loss and its gradient. `lattice` is [2, frames + 1, positions] of scratch a
// window, for the label's forward and backward weights as logarithms.
extern "C" __global__ void __launch_bounds__(STATES) crf_loss(
    const value* scores, const int* stay, const int* emit, const int* least, const int* most,
    float* backward, float* lattice, float* losses, float* gradient, int frames, int positions
) {
    const index_t window = blockIdx.x;
    scores += window * frames * MOVES, gradient += window * frames * MOVES;
    stay += window * positions, emit += window * positions;
    least += window * (frames + 1), most += window * (frames + 1);
    float* alpha = lattice + window * 2 * (frames + 1) * positions;
    float* beta = alpha + (frames + 1) * positions;
    const float all_paths =
        crf_passes(scores, backward + window * (frames + 1) * STATES, frames, StoreFloat{gradient});

    for (int t = 0; t <= frames; t++) {
        const value* row = scores + (index_t)(t - 1) * MOVES;
        for (int n = least[t] + threadIdx.x; n <= most[t]; n += STATES) {
            float staying = t ? NEVER : 0, emitting = NEVER;
            if (t && least[t - 1] <= n && n <= most[t - 1])
                staying = alpha[(t - 1) * positions + n] + widen(row[stay[n]]);
            if (t && least[t - 1] < n && n <= most[t - 1] + 1)
                emitting = alpha[(t - 1) * positions + n - 1] + widen(row[emit[n - 1]]);
            alpha[t * positions + n] = log_add(staying, emitting);
        }
        __syncthreads();
    }
    float label = NEVER;
    for (int n = least[frames]; n <= most[frames]; n++) label = log_add(label, alpha[frames * positions + n]);
    if (threadIdx.x == 0) losses[window] = all_paths - label;
    if (label < NEVER / 2) return;

    for (int t = frames; t >= 0; t--) {
        const value* row = scores + (index_t)t * MOVES;
        for (int n = least[t] + threadIdx.x; n <= most[t]; n += STATES) {
            float staying = t < frames ? NEVER : 0, emitting = NEVER;
            const float before = alpha[t * positions + n] - label;
            if (t < frames && least[t + 1] <= n && n <= most[t + 1]) {
                staying = beta[(t + 1) * positions + n] + widen(row[stay[n]]);
                atomicAdd(gradient + (index_t)t * MOVES + stay[n], -__expf(before + staying));
            }
            if (t < frames && least[t + 1] <= n + 1 && n + 1 <= most[t + 1]) {
                emitting = beta[(t + 1) * positions + n + 1] + widen(row[emit[n]]);
                atomicAdd(gradient + (index_t)t * MOVES + emit[n], -__expf(before + emitting));
            }
            beta[t * positions + n] = log_add(staying, emitting);
        }
        __syncthreads();
    }
}
#endif
