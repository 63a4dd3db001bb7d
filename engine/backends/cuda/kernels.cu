// The work around the network that a GPU takes from the host. NVRTC compiles it at run time, so
// it includes no header. Scores are laid out as in ext/crf.pyx, which these kernels mirror.
// `Variant` in kernels.py defines the names in capitals. STATES is 1 for plain CTC.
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

// The network's last tanh would otherwise be a pass of its own over all the scores.
__device__ float score(value given) {
    if (TANH_SCALE == 0) return widen(given);
    return TANH_SCALE - __fdividef(2 * TANH_SCALE, __expf(2 * widen(given)) + 1);
}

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
        posterior[first + i] = __expf(score(scores[first + i]));
}

#if STATES > 1
// Each thread has one state. Gives the shares of its moves, and the log of their whole weight.
// `later` holds logarithms, so that scores of any size neither overflow nor need a reduction.
__device__ float weigh_moves(const value* row, const float* later, float* shares) {
    const int state = threadIdx.x;
    float most = shares[0] = score(row[state]) + later[state], total = 0;
    for (int base = 0; base < 4; base++) {
        const float onward = later[base * (STATES / 4) + state / 4];
        most = fmaxf(most, shares[1 + base] = score(row[(1 + base) * STATES + state]) + onward);
    }
    for (int move = 0; move < 5; move++) total += shares[move] = __expf(shares[move] - most);
    for (int move = 0; move < 5; move++) shares[move] = __fdividef(shares[move], total);
    return most + __logf(total);
}

// Both passes over one window, with STATES threads. `backward` is [frames + 1, STATES] of scratch.
// `store` is given each move's probability, and told when a frame has had all of them.
// Returns the log of the weight of all paths.
template <typename Store>
__device__ float crf_passes(const value* scores, float* backward, int frames, Store store) {
    __shared__ float passing[2][4 * STATES];
    const int state = threadIdx.x;
    float shares[5];
    double log_scale = 0;
    passing[frames % 2][state] = backward[frames * STATES + state] = 0;
    __syncthreads();
    for (int frame = frames - 1; frame >= 0; frame--) {
        const float* later = passing[1 - frame % 2];
        const float weight = weigh_moves(scores + (index_t)frame * MOVES, later, shares) - later[0];
        log_scale += later[0];
        passing[frame % 2][state] = backward[frame * STATES + state] = weight;
        __syncthreads();
    }
    float most = backward[0], all_paths = 0;
    for (int other = 0; other < STATES; other++) most = fmaxf(most, backward[other]);
    for (int other = 0; other < STATES; other++) all_paths += __expf(backward[other] - most);
    float occupancy = __expf(backward[state] - most) / all_paths;
    for (int frame = 0; frame < frames; frame++) {
        weigh_moves(scores + (index_t)frame * MOVES, backward + (frame + 1) * STATES, shares);
        float* arrivals = passing[frame % 2];
        for (int move = 0; move < 5; move++) {
            store.move(frame, move, shares[move] *= occupancy);
            if (move) arrivals[(move - 1) * STATES + state] = shares[move];
        }
        __syncthreads();
        store.frame(frame);
        const float* own = arrivals + 4 * state;
        occupancy = shares[0] + (own[0] + own[1]) + (own[2] + own[3]);
    }
    return (float)(log_scale + most + logf(all_paths));
}

struct StoreAll {
    float* values;
    __device__ void move(int frame, int move, float probability) const {
        values[(index_t)frame * MOVES + move * STATES + threadIdx.x] = probability;
    }
    __device__ void frame(int) const {}
};

// As `FRAME` in engine/decode/sparse.py.
struct BestMoves {
    unsigned short columns[KEPT];
    unsigned char codes[KEPT], history;
};

// A frame's probabilities add up to 1, so fewer than ONE_IN of them pass 1 / ONE_IN. They are
// listed in any order, and each then finds its rank. That takes no barrier beyond the passes' own,
// as frames take turns with the lists and their counts.
struct Candidates {
    unsigned keys[2][ONE_IN];
    int counts[3];
};

struct StoreBest {
    BestMoves* frames;
    Candidates* found;

    __device__ void move(int frame, int move, float probability) const {
        if (!(probability > 1.0f / ONE_IN)) return;
        const float logit = __logf(__fdividef(probability, fmaxf(1 - probability, 1e-6f)));
        const unsigned code = (unsigned)fminf(EVEN_CODE + 0.5f + CODES_PER_NAT * logit, 255.0f);
        const int place = atomicAdd(found->counts + frame % 3, 1);
        if (place < ONE_IN) found->keys[frame % 2][place] = code << 16 | (8 * threadIdx.x + move);
    }

    __device__ void frame(int frame) const {
        const unsigned* keys = found->keys[frame % 2];
        const int count = min(found->counts[frame % 3], ONE_IN);
        BestMoves* best = frames + frame;
        for (int own = threadIdx.x; own < max(count, KEPT); own += STATES) {
            const unsigned key = own < count ? keys[own] : NO_COLUMN;
            int rank = own < count ? 0 : own - count;
            for (int other = 0; other < count; other++) rank += keys[other] > key;
            if (rank < KEPT) best->columns[rank] = key & 0xFFFF, best->codes[rank] = key >> 16;
        }
        if (threadIdx.x == 0) best->history = HISTORY, found->counts[(frame + 2) % 3] = 0;
    }
};

// For calling: 64 bytes a frame to download, and no passes left for the host.
extern "C" __global__ void __launch_bounds__(STATES) crf_best_moves(
    const value* scores, float* backward, BestMoves* best, int frames
) {
    __shared__ Candidates found;
    if (threadIdx.x < 3) found.counts[threadIdx.x] = 0;
    const index_t window = blockIdx.x;
    crf_passes(
        scores + window * frames * MOVES, backward + window * (frames + 1) * STATES, frames,
        StoreBest{best + window * frames, &found});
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
        crf_passes(scores, backward + window * (frames + 1) * STATES, frames, StoreAll{gradient});

    for (int t = 0; t <= frames; t++) {
        const value* row = scores + (index_t)(t - 1) * MOVES;
        for (int n = least[t] + threadIdx.x; n <= most[t]; n += STATES) {
            float staying = t ? NEVER : 0, emitting = NEVER;
            if (t && least[t - 1] <= n && n <= most[t - 1])
                staying = alpha[(t - 1) * positions + n] + score(row[stay[n]]);
            if (t && least[t - 1] < n && n <= most[t - 1] + 1)
                emitting = alpha[(t - 1) * positions + n - 1] + score(row[emit[n - 1]]);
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
                staying = beta[(t + 1) * positions + n] + score(row[stay[n]]);
                atomicAdd(gradient + (index_t)t * MOVES + stay[n], -__expf(before + staying));
            }
            if (t < frames && least[t + 1] <= n + 1 && n + 1 <= most[t + 1]) {
                emitting = beta[(t + 1) * positions + n + 1] + score(row[emit[n]]);
                atomicAdd(gradient + (index_t)t * MOVES + emit[n], -__expf(before + emitting));
            }
            beta[t * positions + n] = log_add(staying, emitting);
        }
        __syncthreads();
    }
}
#endif
