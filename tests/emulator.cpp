// Just enough of CUDA to run the GPU kernels on a CPU. It goes before their source.
//
// A block's threads take turns on one thread of the host, and change over only at a barrier or an exchange between lanes.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)

static struct {
    unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float rsqrtf(float value) { return 1 / sqrtf(value); }

namespace emulator {

typedef unsigned long long Word;
constexpr unsigned THREADS = 1024, LANES = 32, STACK = 1 << 16;

struct Barrier {
    unsigned waiting, passed;
};

static ucontext_t scheduler, contexts[THREADS];
static bool ended[THREADS], moved, waited;
static Barrier block, warps[THREADS / LANES];
static void *kernel;
static Word arguments[16];

static void wait(Barrier &barrier, unsigned threads) {
    unsigned passed = barrier.passed;
    moved = waited = true;
    if (++barrier.waiting == threads) barrier = {0, passed + 1};
    while (barrier.passed == passed) swapcontext(&contexts[threadIdx.x], &scheduler);
}

// Every argument of a kernel is a word, and a callee ignores those past its own.
template <typename... Words> static void call(Words... words) {
    if constexpr (sizeof...(words) == 16) ((void (*)(Words...))kernel)(words...);
    else call(words..., arguments[sizeof...(words)]);
}

static void thread() {
    call();
    ended[threadIdx.x] = moved = true;
}

static void run_block() {
    static std::vector<char> stacks(THREADS * STACK);
    for (unsigned index = 0; index < blockDim.x; index++) {
        getcontext(&contexts[index]);
        contexts[index].uc_stack = {&stacks[index * STACK], 0, STACK};
        contexts[index].uc_link = &scheduler;
        makecontext(&contexts[index], thread, 0);
        ended[index] = false;
    }
    for (bool live = true; live;) {
        live = moved = false;
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
            if (!ended[threadIdx.x]) swapcontext(&scheduler, &contexts[threadIdx.x]);
            live |= !ended[threadIdx.x];
        }
        if (live && !moved) fputs("some threads wait at a barrier that others never reach\n", stderr), abort();
    }
}

}

static void __syncthreads() { emulator::wait(emulator::block, blockDim.x); }

template <typename V> static V from_lane(V value, int source) {
    // Two sets, since a lane may offer its next value before the others have taken this one.
    static V offered[2][emulator::THREADS];
    emulator::Barrier &warp = emulator::warps[threadIdx.x / emulator::LANES];
    V *values = offered[warp.passed % 2];
    values[threadIdx.x] = value;
    emulator::wait(warp, emulator::LANES);
    return values[threadIdx.x / emulator::LANES * emulator::LANES + source];
}

extern "C" void launch(void *kernel, unsigned x, unsigned y, unsigned threads, const emulator::Word *words, size_t count) {
    if (x == 0 || y == 0 || threads % emulator::LANES || threads > emulator::THREADS || count > 16) abort();
    emulator::kernel = kernel, gridDim = {x, y}, blockDim = {threads, 1}, emulator::waited = false;
    memcpy(emulator::arguments, words, count * sizeof *words);
    for (blockIdx.y = 0; blockIdx.y < y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < x; blockIdx.x++) {
            // If the first block never waited, the threads of the rest can run one after another, which is far quicker.
            if (emulator::waited || blockIdx.x + blockIdx.y == 0) emulator::run_block();
            else for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) emulator::call();
        }
    }
}
