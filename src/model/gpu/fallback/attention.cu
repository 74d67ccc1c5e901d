// Attention over the paged cache, and its gradients.
//
// For each key-value head, the queries that share it are numbered token by token and cut into tiles of 16. A warp takes
// one tile and visits each page that any of its queries sees, so a shared prefix is read once for all of them.

// A meeting of a tile and a page. Bit i of `queries` is set if the tile's query i has that page, at position `first`.
struct Visit {
    u32 tile, page, first, queries;
};

// Stores token `places[2 × i]` in slot `places[2 × i + 1]`. The tokens of `k` and `v` are a stride apart.
KERNEL store(u64 cells, T *keys, T *values, const T *k, u64 k_stride, const T *v, u64 v_stride, const u32 *places,
             u64 width) {
    u64 cell = thread_in_grid();
    if (cell >= cells) return;
    u64 token = places[cell / width * 2], slot = places[cell / width * 2 + 1], i = cell % width;
    keys[slot * width + i] = k[token * k_stride + i];
    values[slot * width + i] = v[token * v_stride + i];
}

// `starts` says where the visits of each tile begin or, for the pages' gradients, those of each page.
#define SCENE                                                                                                          \
    const T *q, const T *keys, const T *values, const u32 *positions, const u32 *starts, const Visit *visits,          \
        u64 tokens, u64 group

template <int W> struct Scene {
    const T *q, *keys, *values;
    const u32 *positions, *starts;
    const Visit *visits;
    u32 tokens, group;

    INLINE float scale() const { return rsqrtf((float)W); }

    INLINE bool exists(u32 tile, int query) const { return tile * TILE + query < tokens * group; }

    // Queries past the end repeat the last, and no visit has their bits.
    INLINE u32 number(u32 tile, int query) const { return exists(tile, query) ? tile * TILE + query : tokens * group - 1; }

    // The query's place among [tokens, heads].
    INLINE u64 query_at(u32 tile, int query) const {
        return ((u64)(number(tile, query) / group) * gridDim.y + blockIdx.y) * group + number(tile, query) % group;
    }

    // The key's place among [slots, key-value heads].
    INLINE u64 key_at(u32 page, int key) const { return ((u64)page * TILE + key) * gridDim.y + blockIdx.y; }

    INLINE bool sees(Visit visit, int query, int key) const {
        return (visit.queries >> query & 1) && visit.first + key <= positions[number(visit.tile, query) / group];
    }

    INLINE auto tile_of(const T *rows, u32 tile) const {
        return [=, *this](int query) { return rows + query_at(tile, query) * W; };
    }

    INLINE auto page_of(const T *rows, u32 page) const {
        return [=, *this](int key) { return rows + key_at(page, key) * W; };
    }

    // −∞ where a query does not see a key.
    INLINE Square scores(Visit visit) const {
        Square scores = dots<W>(tile_of(q, visit.tile), page_of(keys, visit.page));
        EACH(half, 2) EACH(cell, 4) {
            float &score = scores.at[half][cell];
            score = sees(visit, row(half), column(cell)) ? score * scale() : MINUS_INFINITY;
        }
        return scores;
    }

    // The tile's output, and the log of each query's softmax denominator.
    INLINE Wide<W> attend(float logs[2]) const {
        Wide<W> sums = {};
        // Finite, so that a query which has seen nothing yet subtracts no infinity from another.
        float largest[2] = {-1e30f, -1e30f}, totals[2] = {};
        for (u32 index = starts[blockIdx.x]; index < starts[blockIdx.x + 1]; index++) {
            Square weights = scores(visits[index]);
            EACH(half, 2) {
                float *scores = weights.at[half], now = largest[half];
                EACH(cell, 4) now = fmaxf(now, scores[cell]);
                now = across_lanes(now, 4, Largest());
                float fade = expf(largest[half] - now);
                largest[half] = now, totals[half] *= fade;
                EACH(cell, W / 4) sums.at[half][cell] *= fade;
                EACH(cell, 4) totals[half] += scores[cell] = expf(scores[cell] - now);
            }
            mix(sums, weights, page_of(values, visits[index].page));
        }
        EACH(half, 2) {
            float total = across_lanes(totals[half], 4, Sum()), share = 1 / total;
            EACH(cell, W / 4) sums.at[half][cell] *= share;
            logs[half] = largest[half] + logf(total);
        }
        return sums;
    }

    INLINE void write_tile(T *rows, const Wide<W> &tile) const {
        EACH(half, 2) {
            T *out = rows + query_at(blockIdx.x, row(half)) * W;
            if (exists(blockIdx.x, row(half))) tile.each(half, [=](int i, float value) { out[i] = rounded(value); });
        }
    }

    INLINE void forward(T *y) const {
        float logs[2];
        write_tile(y, attend(logs));
    }

    // It leaves two `notes` on each query for `to_pages`: its log, and the dot product of its output and that's gradient.
    INLINE void to_queries(T *to_q, float *notes, const T *to_y) const {
        float logs[2], along[2] = {};
        Wide<W> sums = attend(logs);
        EACH(half, 2) {
            u64 at = query_at(blockIdx.x, row(half));
            sums.each(half, [&](int i, float value) { along[half] += value * to_y[at * W + i]; });
            along[half] = across_lanes(along[half], 4, Sum());
            if (exists(blockIdx.x, row(half)) && lane() % 4 == 0) notes[2 * at] = logs[half], notes[2 * at + 1] = along[half];
        }
        sums = {};
        for (u32 index = starts[blockIdx.x]; index < starts[blockIdx.x + 1]; index++) {
            Visit visit = visits[index];
            Square slopes = scores(visit), to_weights = dots<W>(tile_of(to_y, visit.tile), page_of(values, visit.page));
            EACH(half, 2) EACH(cell, 4) {
                float &slope = slopes.at[half][cell];
                slope = expf(slope - logs[half]) * (to_weights.at[half][cell] - along[half]) * scale();
            }
            mix(sums, slopes, page_of(keys, visit.page));
        }
        write_tile(to_q, sums);
    }

    // A warp takes one page, and every tile that visits it. So no sum is shared, and its order is fixed.
    INLINE void to_pages(float *to_keys, float *to_values, const float *notes, const T *to_y) const {
        Wide<W> key_sums = {}, value_sums = {};
        for (u32 index = starts[blockIdx.x]; index < starts[blockIdx.x + 1]; index++) {
            Visit visit = visits[index];
            Square weights = dots<W>(page_of(keys, visit.page), tile_of(q, visit.tile));
            Square slopes = dots<W>(page_of(values, visit.page), tile_of(to_y, visit.tile));
            EACH(half, 2) EACH(cell, 4) {
                const float *note = notes + 2 * query_at(visit.tile, column(cell));
                float &weight = weights.at[half][cell], &slope = slopes.at[half][cell];
                weight = sees(visit, column(cell), row(half)) ? expf(weight * scale() - note[0]) : 0;
                slope = weight * (slope - note[1]) * scale();
            }
            mix(value_sums, weights, tile_of(to_y, visit.tile));
            mix(key_sums, slopes, tile_of(q, visit.tile));
        }
        EACH(half, 2) {
            u64 at = key_at(blockIdx.x, row(half)) * W;
            key_sums.each(half, [=](int i, float value) { to_keys[at + i] = value; });
            value_sums.each(half, [=](int i, float value) { to_values[at + i] = value; });
        }
    }
};

#define AT_WIDTH(W) Scene<W>{q, keys, values, positions, starts, visits, (u32)tokens, (u32)group}

#define ATTENTION(W)                                                                                                   \
    KERNEL attend_##W(SCENE, T *y) { AT_WIDTH(W).forward(y); }                                                         \
    KERNEL to_queries_##W(SCENE, T *to_q, float *notes, const T *to_y) { AT_WIDTH(W).to_queries(to_q, notes, to_y); }  \
    KERNEL to_pages_##W(SCENE, float *to_keys, float *to_values, const float *notes, const T *to_y) {                  \
        AT_WIDTH(W).to_pages(to_keys, to_values, notes, to_y);                                                         \
    }

ATTENTION(64)
ATTENTION(128)
