// What every kernel shares. nvrtc has no headers, so bf16 is written out here.
//
// The kernels are compiled twice, for bf16 and for f32 values, and all sums are in f32. Every argument is 64 bits wide.
// What stands under `__CUDA_ARCH__` has a plain C++ twin in the emulator.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define MINUS_INFINITY __uint_as_float(0xff800000u)
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)

constexpr int WARP = 32;
constexpr int MOST_THREADS = 1024;
constexpr float LOG2_E = 1.4426950409f;

// An f32 argument.
struct Real {
    u64 bits;
    INLINE operator float() const { return __uint_as_float((u32)bits); }
};

#ifdef __CUDA_ARCH__
// The value that another lane of the warp holds. All lanes must ask together.
template <typename V> INLINE V from_lane(V value, int source) {
    u32 words[sizeof(V) / 4];
    memcpy(words, &value, sizeof(V));
    EACH(word, sizeof(V) / 4) words[word] = __shfl_sync(0xffffffff, words[word], source);
    memcpy(&value, words, sizeof(V));
    return value;
}

INLINE u32 warp_min(u32 value) { return __reduce_min_sync(0xffffffff, value); }

INLINE u32 warp_max(u32 value) { return __reduce_max_sync(0xffffffff, value); }

INLINE float fast_exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
}

// Two bf16s in one word, rounded to nearest.
INLINE u32 round_to_bf16(float low, float high) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}
#endif

// Two neighbouring values. The tensor cores take bf16s in such pairs.
#if BF16
struct Pair {
    u32 bits;

    static INLINE Pair of(float low, float high) { return {round_to_bf16(low, high)}; }

    // Value `side` of `a`, and then that of `b`.
    static INLINE Pair zip(Pair a, Pair b, int side) { return {__byte_perm(a.bits, b.bits, side ? 0x7632 : 0x5410)}; }

    INLINE float operator[](int side) const { return __uint_as_float(side ? bits & 0xffff0000u : bits << 16); }
};
#else
struct Pair {
    float values[2];

    static INLINE Pair of(float low, float high) { return {{low, high}}; }

    static INLINE Pair zip(Pair a, Pair b, int side) { return of(a[side], b[side]); }

    INLINE float operator[](int side) const { return values[side]; }
};
#endif

// The values that a thread moves at once: 16 bytes of bf16. Rows start at multiples of this.
constexpr int VECTOR = 8;

struct alignas(16) Vector {
    Pair pairs[VECTOR / 2];

    // Rounds `value(0)` to `value(7)`.
    template <typename Value> static INLINE Vector of(Value value) {
        Vector vector;
        EACH(pair, VECTOR / 2) vector.pairs[pair] = Pair::of(value(2 * pair), value(2 * pair + 1));
        return vector;
    }

    INLINE float operator[](int index) const { return pairs[index / 2][index % 2]; }
};

// As many f32s.
struct alignas(16) Floats {
    float at[VECTOR];
};

INLINE u64 thread_in_grid() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE int lane() { return threadIdx.x % WARP; }

INLINE u32 warp() { return threadIdx.x / WARP; }

INLINE u32 warps() { return blockDim.x / WARP; }

struct Sum {
    static constexpr float NEUTRAL = 0;
    INLINE float operator()(float a, float b) const { return a + b; }
};

struct Max {
    static constexpr float NEUTRAL = -3.4e38f;
    INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the values of each `lanes` neighbouring lanes, and gives them all the same result.
template <typename Join> INLINE float reduce_lanes(float value, int lanes, Join join) {
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2) value = join(value, from_lane(value, lane() ^ distance));
    return value;
}

template <typename Join> INLINE float reduce_block(float value, Join join) {
    __shared__ float by_warp[MOST_THREADS / WARP];
    value = reduce_lanes(value, WARP, join);
    // The last call's readers must be done.
    __syncthreads();
    if (lane() == 0) by_warp[warp()] = value;
    __syncthreads();
    return reduce_lanes(lane() < (int)warps() ? by_warp[lane()] : Join::NEUTRAL, WARP, join);
}

// For kernels that give each row a block.
#define ROW_KERNEL KERNEL __launch_bounds__(MOST_THREADS)
