// Just enough of CUDA to run the GPU kernels on a CPU. It goes before their source.
//
// A block's threads take turns on one thread of the host, and change over only at a barrier or an exchange between lanes.

// The checked `_longjmp` refuses to jump to another stack.
#undef _FORTIFY_SOURCE

#include <math.h>
#include <setjmp.h>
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
static float __fdividef(float a, float b) { return a / b; }
static float fast_exp2(float power) { return exp2f(power); }

// Each of the selector's four digits picks one of the eight bytes.
static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned picked = 0;
    for (int byte = 0; byte < 4; byte++) picked |= (bytes >> 8 * (selector >> 4 * byte & 7) & 255) << 8 * byte;
    return picked;
}

// To nearest, ties to even.
static unsigned bf16_bits(float value) {
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static unsigned round_to_bf16(float low, float high) { return bf16_bits(low) | bf16_bits(high) << 16; }

namespace emulator {

typedef unsigned long long Word;
constexpr unsigned THREADS = 1024, LANES = 32, STACK = 1 << 16, MOST_ARGUMENTS = 20;

struct Barrier {
    unsigned waiting, passed;
};

// A context starts a thread on its own stack. After that it is jumped to, since `swapcontext` makes a system call.
static ucontext_t contexts[THREADS];
static jmp_buf scheduler, places[THREADS];
static bool started[THREADS], ended[THREADS], moved, waited;
static Barrier block, warps[THREADS / LANES];
static void *kernel;
static Word arguments[MOST_ARGUMENTS];

static void wait(Barrier &barrier, unsigned threads) {
    unsigned passed = barrier.passed;
    moved = waited = true;
    if (++barrier.waiting == threads) barrier = {0, passed + 1};
    while (barrier.passed == passed) {
        if (!_setjmp(places[threadIdx.x])) _longjmp(scheduler, 1);
    }
}

// Every argument of a kernel is a word, and a callee ignores those past its own.
template <typename... Words> static void call(Words... words) {
    if constexpr (sizeof...(words) == MOST_ARGUMENTS) ((void (*)(Words...))kernel)(words...);
    else call(words..., arguments[sizeof...(words)]);
}

static void thread() {
    call();
    ended[threadIdx.x] = moved = true;
    _longjmp(scheduler, 1);
}

// Runs the thread until it waits or ends.
static void resume() {
    if (_setjmp(scheduler)) return;
    if (started[threadIdx.x]) _longjmp(places[threadIdx.x], 1);
    started[threadIdx.x] = true;
    setcontext(&contexts[threadIdx.x]);
}

static void run_block() {
    static std::vector<char> stacks(THREADS * STACK);
    for (unsigned index = 0; index < blockDim.x; index++) {
        getcontext(&contexts[index]);
        contexts[index].uc_stack = {&stacks[index * STACK], 0, STACK};
        makecontext(&contexts[index], thread, 0);
        started[index] = ended[index] = false;
    }
    for (bool live = true; live;) {
        live = moved = false;
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
            if (!ended[threadIdx.x]) resume();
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

static unsigned warp_max(unsigned value) {
    for (unsigned distance = 1; distance < emulator::LANES; distance *= 2) {
        unsigned other = from_lane(value, threadIdx.x % emulator::LANES ^ distance);
        if (other > value) value = other;
    }
    return value;
}

static unsigned warp_min(unsigned value) { return ~warp_max(~value); }

namespace emulator {

struct Matrix {
    Word address, is_bf16, is_transposed, stride;

    Word place(Word row, Word column) const { return is_transposed ? column * stride + row : row * stride + column; }

    float get(Word row, Word column) const {
        if (!is_bf16) return ((float *)address)[place(row, column)];
        return __uint_as_float((unsigned)((unsigned short *)address)[place(row, column)] << 16);
    }

    void set(Word row, Word column, float value) const {
        if (is_bf16) ((unsigned short *)address)[place(row, column)] = bf16_bits(value);
        else ((float *)address)[place(row, column)] = value;
    }
};

}

// cuBLAS's part. The sizes are the rows, columns and terms, and the matrices a, b and c.
extern "C" void product(const emulator::Word *sizes, const emulator::Matrix *matrices, float alpha, float beta) {
    for (emulator::Word row = 0; row < sizes[0]; row++) {
        for (emulator::Word column = 0; column < sizes[1]; column++) {
            float sum = 0;
            for (emulator::Word term = 0; term < sizes[2]; term++) {
                sum += matrices[0].get(row, term) * matrices[1].get(term, column);
            }
            matrices[2].set(row, column, alpha * sum + (beta == 0 ? 0 : beta * matrices[2].get(row, column)));
        }
    }
}

extern "C" void launch(void *kernel, unsigned x, unsigned y, unsigned threads, const emulator::Word *words, size_t count) {
    if (x == 0 || y == 0 || threads % emulator::LANES || threads > emulator::THREADS || count > emulator::MOST_ARGUMENTS) abort();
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
