// What the fallback kernels share. nvrtc has no headers, so bf16 is written out here.
//
// The kernels are compiled twice, with `T` as bf16 and as f32, and all sums are in f32. Every argument is 64 bits wide.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define MINUS_INFINITY __uint_as_float(0xff800000u)

constexpr int WARP = 32;
constexpr int MOST_THREADS = 1024;

#if BF16
struct T {
    unsigned short bits;
    INLINE operator float() const { return __uint_as_float((u32)bits << 16); }
};

// To nearest, ties to even.
INLINE T rounded(float value) {
    u32 bits = __float_as_uint(value);
    return {(unsigned short)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
#else
typedef float T;

INLINE T rounded(float value) { return value; }
#endif

// Neighbours in memory, moved by one instruction.
template <int N> struct alignas(N * sizeof(T)) Run {
    T at[N];
};

template <int N> INLINE Run<N> load(const T *from) { return *(const Run<N> *)from; }

INLINE u64 thread_in_grid() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE int lane() { return threadIdx.x % WARP; }

#ifdef __CUDA_ARCH__
// The value that another lane of the warp holds. All lanes must ask together.
template <typename V> INLINE V from_lane(V value, int source) {
    u32 words[sizeof(V) / 4];
    memcpy(words, &value, sizeof(V));
#pragma unroll
    for (int word = 0; word < sizeof(V) / 4; word++) words[word] = __shfl_sync(0xffffffff, words[word], source);
    memcpy(&value, words, sizeof(V));
    return value;
}
#endif

struct Sum {
    INLINE float operator()(float a, float b) const { return a + b; }
};

struct Largest {
    INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines the values of each `lanes` neighbouring lanes, and gives them all the same result.
template <typename Join> INLINE float across_lanes(float value, int lanes, Join join) {
#pragma unroll
    for (int distance = 1; distance < lanes; distance *= 2) value = join(value, from_lane(value, lane() ^ distance));
    return value;
}

template <typename Join> INLINE float across_block(float value, Join join) {
    __shared__ float warps[MOST_THREADS / WARP];
    value = across_lanes(value, WARP, join);
    // The last call's readers must be done.
    __syncthreads();
    if (lane() == 0) warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warps[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = join(value, warps[warp]);
    return value;
}

// For kernels that give each row a block.
#define ROW_KERNEL KERNEL __launch_bounds__(MOST_THREADS)
#define EACH_COLUMN(column) for (u64 column = threadIdx.x; column < width; column += blockDim.x)
