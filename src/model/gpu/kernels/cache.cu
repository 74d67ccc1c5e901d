// What goes into the key-value cache: rope, the store itself, their gradient, and copies of pages.
//
// One layer's keys, and its values, are [slots, key-value heads, W]. A page is 16 slots.

constexpr int PAGE = 16;

// A batch, as `gpu::Indexes` lays it out. A token's pages start at `pages[tables[token]]`. If there are `echo_starts`,
// they bound each token's part of `echoes`: the further slots that it is stored in.
#define INDEXES const u32 *positions, const u32 *tables, const u32 *pages
#define ECHOES const u32 *echo_starts, const u32 *echoes

// [tokens, width]. They are worked out in f32, since a bf16 cannot tell positions apart beyond 256.
KERNEL rope_angles(u64 cells, float *cosines, float *sines, const u32 *positions, const float *frequencies, u64 width) {
    if (thread_in_grid() >= cells) return;
    Cell cell(width);
    sincosf(positions[cell.row] * frequencies[cell.column], sines + thread_in_grid(), cosines + thread_in_grid());
}

// A thread's share of [tokens, heads + 2 × kv_heads, W]: a vector of a head's first half, and the same of its second.
template <int W> struct HeadShare {
    static constexpr int HALF = W / 2 / VECTOR;
    enum Kind { QUERY, KEY, VALUE };
    u32 token, vector, head, heads_of_kind;
    Kind kind;
    // Its first vector's place in the joined tensor.
    u64 joined;

    INLINE HeadShare(u32 cell, u32 heads, u32 kv_heads) {
        vector = cell % HALF;
        head = cell / HALF % (heads + 2 * kv_heads);
        token = cell / HALF / (heads + 2 * kv_heads);
        joined = (u64)(cell / HALF) * 2 * HALF + vector;
        kind = head < heads ? QUERY : head < heads + kv_heads ? KEY : VALUE;
        head -= kind == QUERY ? 0 : kind == KEY ? heads : heads + kv_heads;
        heads_of_kind = kind == QUERY ? heads : kv_heads;
    }

    // Its first vector's place in the queries, where `row` is its token, or in the cache, where `row` is a slot.
    INLINE u64 in_row(u64 row) const { return (row * heads_of_kind + head) * 2 * HALF + vector; }

    template <typename Take> INLINE void each_slot(INDEXES, ECHOES, Take take) const {
        u32 position = positions[token];
        take(pages[tables[token] + position / PAGE] * PAGE + position % PAGE);
        if (!echo_starts) return;
        for (u32 echo = echo_starts[token]; echo < echo_starts[token + 1]; echo++) take(echoes[echo]);
    }

    // `direction` is 1 for rope, and −1 for its gradient. Values are left as they are.
    INLINE void rotate(Floats (&halves)[2], const Floats *cosines, const Floats *sines, float direction) const {
        if (kind == VALUE) return;
        Floats cosine = cosines[token * HALF + vector], sine = sines[token * HALF + vector];
        EACH(i, VECTOR) {
            float a = halves[0].at[i], b = halves[1].at[i];
            halves[0].at[i] = a * cosine.at[i] - b * sine.at[i] * direction;
            halves[1].at[i] = b * cosine.at[i] + a * sine.at[i] * direction;
        }
    }

    static INLINE void store(Vector *first, const Floats (&halves)[2]) {
        EACH(half, 2) first[half * HALF] = Vector::of([&](int i) { return halves[half].at[i]; });
    }
};

#define ROPE_STORE                                                                                                     \
    u64 cells, Vector *q, Vector *keys, Vector *values, const Vector *qkv, const Vector *q_norm, const Vector *k_norm, \
        const Floats *cosines, const Floats *sines, INDEXES, ECHOES, u64 heads, u64 kv_heads, Real epsilon

// Splits the projected `qkv`. The queries and keys get their norms, if there are any, and rope. The queries go to `q`,
// and the keys and values to the cache.
template <int W> INLINE void rope_store(ROPE_STORE) {
    typedef HeadShare<W> Share;
    // Threads past the end repeat the first one's work, since the norm needs whole warps.
    bool exists = thread_in_grid() < cells;
    Share share(exists ? thread_in_grid() : 0, heads, kv_heads);
    Floats halves[2];
    EACH(half, 2) {
        Vector vector = qkv[share.joined + half * Share::HALF];
        EACH(i, VECTOR) halves[half].at[i] = vector[i];
    }
    if (q_norm || k_norm) {
        float squares = 0;
        EACH(half, 2) EACH(i, VECTOR) squares += halves[half].at[i] * halves[half].at[i];
        float scale = rsqrtf(reduce_lanes(squares, Share::HALF, Sum()) / W + epsilon);
        const Vector *norm = share.kind == Share::QUERY ? q_norm : share.kind == Share::KEY ? k_norm : nullptr;
        if (norm) EACH(half, 2) {
            Vector weights = norm[share.vector + half * Share::HALF];
            EACH(i, VECTOR) halves[half].at[i] *= scale * weights[i];
        }
    }
    if (!exists) return;
    share.rotate(halves, cosines, sines, 1);
    if (share.kind == Share::QUERY) return Share::store(q + share.in_row(share.token), halves);
    Vector *cache = share.kind == Share::KEY ? keys : values;
    share.each_slot(positions, tables, pages, echo_starts, echoes,
                    [&](u32 slot) { Share::store(cache + share.in_row(slot), halves); });
}

#define ROPE_STORE_BACKWARD                                                                                            \
    u64 cells, Vector *grad_qkv, const Vector *grad_q, const Floats *grad_keys, const Floats *grad_values,             \
        const Floats *cosines, const Floats *sines, INDEXES, ECHOES, u64 heads, u64 kv_heads

// The gradient of `qkv` as it is after the norms. A token's keys and values get that of every slot that holds them.
template <int W> INLINE void rope_store_backward(ROPE_STORE_BACKWARD) {
    typedef HeadShare<W> Share;
    if (thread_in_grid() >= cells) return;
    Share share(thread_in_grid(), heads, kv_heads);
    Floats halves[2] = {};
    if (share.kind == Share::QUERY) {
        EACH(half, 2) {
            Vector vector = grad_q[share.in_row(share.token) + half * Share::HALF];
            EACH(i, VECTOR) halves[half].at[i] = vector[i];
        }
    } else {
        const Floats *grad_cache = share.kind == Share::KEY ? grad_keys : grad_values;
        share.each_slot(positions, tables, pages, echo_starts, echoes, [&](u32 slot) {
            EACH(half, 2) {
                Floats terms = grad_cache[share.in_row(slot) + half * Share::HALF];
                EACH(i, VECTOR) halves[half].at[i] += terms.at[i];
            }
        });
    }
    share.rotate(halves, cosines, sines, -1);
    Share::store(grad_qkv + share.joined, halves);
}

#define CACHE_KERNELS(W)                                                                                               \
    KERNEL rope_store_##W(ROPE_STORE) {                                                                                \
        rope_store<W>(cells, q, keys, values, qkv, q_norm, k_norm, cosines, sines, positions, tables, pages,           \
                      echo_starts, echoes, heads, kv_heads, epsilon);                                                  \
    }                                                                                                                  \
    KERNEL rope_store_backward_##W(ROPE_STORE_BACKWARD) {                                                              \
        rope_store_backward<W>(cells, grad_qkv, grad_q, grad_keys, grad_values, cosines, sines, positions, tables,     \
                               pages, echo_starts, echoes, heads, kv_heads);                                           \
    }

CACHE_KERNELS(64)
CACHE_KERNELS(128)

// `cache` is [2 × layers, pages, width]. Block (x, y) copies page `copies[2x]` to `copies[2x + 1]` in its part y.
KERNEL copy_pages(Vector *cache, const u32 *copies, u64 pages, u64 width) {
    const Vector *from = cache + (blockIdx.y * pages + copies[2 * blockIdx.x]) * width;
    Vector *to = cache + (blockIdx.y * pages + copies[2 * blockIdx.x + 1]) * width;
    for (u32 vector = threadIdx.x; vector < width; vector += blockDim.x) to[vector] = from[vector];
}
