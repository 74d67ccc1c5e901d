// Attention over the paged cache, and its gradients. `blockIdx.y` is the key-value head.
//
// A tile is the queries of a few neighbouring tokens that share a key-value head: `group` of them for each token, and 16
// at most. A warp walks its tokens' page tables side by side, and reads a page once for all the tokens that have it.
// With too few tiles to fill the GPU, several warps share a tile's pages and merge their softmaxes.

constexpr u32 NO_PAGE = 0xffffffff;

// Scores are kept in base 2, for `fast_exp2`.
template <int W> INLINE float score_scale() { return rsqrtf((float)W) * LOG2_E; }

// One layer's keys or values at one page, for this block's head.
template <int W> struct Page {
    const Vector *first;

    INLINE Page(const Vector *cache, u32 page) : first(cache + ((u64)page * PAGE * gridDim.y + blockIdx.y) * (W / VECTOR)) {}

    INLINE const Vector *slot(int index) const { return first + index * gridDim.y * (W / VECTOR); }

    INLINE Rows<W> rows() const { return {slot(row(0)), slot(row(1))}; }

    INLINE Columns<W> columns() const {
        return Columns<W>([&](int cell) { return slot(column(cell)); });
    }
};

// A query's place among [tokens, heads].
INLINE u32 query_place(u32 token, u32 in_group, u32 group) { return (token * gridDim.y + blockIdx.y) * group + in_group; }

// A softmax-weighted sum of values, over the keys so far.
template <int W> struct OnlineSoftmax {
    Wide<W> sums = {};
    // Finite, so that a query which has seen nothing yet subtracts no infinity from another.
    float largest[2] = {-1e30f, -1e30f};
    // This lane's share of the denominators.
    float totals[2] = {};

    INLINE void raise_largest(int half, float score) {
        float raised = fmaxf(largest[half], score), fade = fast_exp2(largest[half] - raised);
        largest[half] = raised;
        totals[half] *= fade;
        sums.scale(half, fade);
    }

    INLINE void add(Square scores, const Columns<W> &values) {
        EACH(half, 2) {
            float *own = scores.at[half];
            raise_largest(half, reduce_lanes(fmaxf(fmaxf(own[0], own[1]), fmaxf(own[2], own[3])), 4, Max()));
            EACH(cell, 4) {
                own[cell] = fast_exp2(own[cell] - largest[half]);
                totals[half] += own[cell];
            }
        }
        mix(sums, scores, values);
    }

    INLINE void merge(const OnlineSoftmax &other) {
        EACH(half, 2) {
            raise_largest(half, other.largest[half]);
            float fade = fast_exp2(other.largest[half] - largest[half]);
            totals[half] += fade * other.totals[half];
            sums.add(half, other.sums, fade);
        }
    }

    // Divides a row by its denominator, and gives that one's log.
    INLINE float normalise(int half) {
        float total = reduce_lanes(totals[half], 4, Sum());
        sums.scale(half, 1 / total);
        return largest[half] + log2f(total);
    }
};

#define TILES const Vector *q, const Vector *keys, const Vector *values, INDEXES, u64 tokens, u64 group, u64 tile_tokens
#define PASS_TILES q, keys, values, positions, tables, pages, tokens, group, tile_tokens

// This lane's two queries.
template <int W> struct Tile {
    const Vector *q, *keys, *values;
    const u32 *tables_of[2];
    // How many keys each sees. It is 0 for a row that holds no query.
    int lengths[2];
    u32 places[2];

    INLINE Tile(TILES, u32 tile) : q(q), keys(keys), values(values) {
        EACH(half, 2) {
            u32 in_tile = row(half) / (u32)group, token = tile * (u32)tile_tokens + in_tile;
            bool exists = in_tile < tile_tokens && token < tokens;
            lengths[half] = exists ? positions[token] + 1 : 0;
            tables_of[half] = pages + (exists ? tables[token] : 0);
            places[half] = exists ? query_place(token, row(half) % (u32)group, group) : 0;
        }
    }

    INLINE bool exists(int half) const { return lengths[half] > 0; }

    template <typename V> INLINE V *row_of(V *all, int half) const { return all + (u64)places[half] * (W / VECTOR); }

    INLINE Rows<W> rows_of(const Vector *all) const { return {row_of(all, 0), row_of(all, 1)}; }

    // Goes through every `step`th entry of the page tables, from `first` on. `visit` gets each page that is found
    // there, and how many of its keys each of this lane's queries sees.
    template <typename Visit> INLINE void each_page(int first, int step, Visit visit) const {
        auto look_up = [&](int half, int entry) { return entry * PAGE < lengths[half] ? tables_of[half][entry] : NO_PAGE; };
        int longest = warp_max(lengths[0] > lengths[1] ? lengths[0] : lengths[1]);
        u32 next[2] = {look_up(0, first), look_up(1, first)};
        for (int entry = first; entry * PAGE < longest; entry += step) {
            u32 own[2] = {next[0], next[1]};
            // Read early, so that the next page's loads do not wait for its number.
            EACH(half, 2) next[half] = look_up(half, entry + step);
            for (u32 page; (page = warp_min(own[0] < own[1] ? own[0] : own[1])) != NO_PAGE;) {
                int seen[2];
                EACH(half, 2) {
                    seen[half] = own[half] == page ? lengths[half] - entry * PAGE : 0;
                    if (own[half] == page) own[half] = NO_PAGE;
                }
                visit(page, seen);
            }
        }
    }

    // −∞ where a query does not see a key.
    static INLINE Square scores(const Rows<W> &queries, const Rows<W> &keys, const int seen[2]) {
        Square scores = dots(queries, keys);
        EACH(half, 2) EACH(cell, 4) {
            float &score = scores.at[half][cell];
            score = column(cell) < seen[half] ? score * score_scale<W>() : MINUS_INFINITY;
        }
        return scores;
    }

    INLINE OnlineSoftmax<W> attend(const Rows<W> &queries, int split, int splits) const {
        OnlineSoftmax<W> softmax;
        each_page(split, splits, [&](u32 page, const int seen[2]) {
            Rows<W> page_keys = Page<W>(keys, page).rows();
            Columns<W> page_values = Page<W>(values, page).columns();
            softmax.add(scores(queries, page_keys, seen), page_values);
        });
        return softmax;
    }
};

// If `splits` is 1, each warp has a tile. Otherwise a block has one, and that many warps.
template <int W> INLINE void attend(TILES, Vector *y, u32 splits) {
    Tile<W> tile(PASS_TILES, splits == 1 ? blockIdx.x * warps() + warp() : blockIdx.x);
    u32 split = warp() % splits;
    OnlineSoftmax<W> softmax = tile.attend(tile.rows_of(q), split, splits);
    merge_warps(softmax, splits, [](OnlineSoftmax<W> &own, const OnlineSoftmax<W> &other) { own.merge(other); });
    if (split > 0) return;
    EACH(half, 2) {
        softmax.normalise(half);
        if (tile.exists(half)) softmax.sums.store(half, tile.row_of(y, half));
    }
}

// What the keys' and values' gradients need to know of a query.
struct alignas(8) QuerySummary {
    // The log of its softmax's denominator.
    float log_total;
    // The dot product of its output and that output's gradient.
    float output_dot;
};

// A warp has a tile.
template <int W> INLINE void grad_queries(TILES, Vector *grad_q, QuerySummary *summaries, const Vector *grad_y) {
    Tile<W> tile(PASS_TILES, blockIdx.x * warps() + warp());
    Rows<W> queries = tile.rows_of(q);
    OnlineSoftmax<W> softmax = tile.attend(queries, 0, 1);
    QuerySummary own[2];
    EACH(half, 2) {
        float log_total = softmax.normalise(half), dot = 0;
        EACH(vector, Wide<W>::VECTORS) {
            Vector grads = tile.row_of(grad_y, half)[Wide<W>::place(vector)];
            EACH(i, VECTOR) dot += softmax.sums.at[half][vector][i] * grads[i];
        }
        own[half] = {log_total, reduce_lanes(dot, 4, Sum())};
        if (tile.exists(half) && lane() % 4 == 0) summaries[tile.places[half]] = own[half];
    }
    Rows<W> grad_outputs = tile.rows_of(grad_y);
    Wide<W> sums = {};
    tile.each_page(0, 1, [&](u32 page, const int seen[2]) {
        Square grad_scores = tile.scores(queries, Page<W>(keys, page).rows(), seen);
        Square grad_weights = dots(grad_outputs, Page<W>(values, page).rows());
        EACH(half, 2) EACH(cell, 4) {
            float &grad = grad_scores.at[half][cell];
            float weight = fast_exp2(grad - own[half].log_total);
            grad = column(cell) < seen[half] ? weight * (grad_weights.at[half][cell] - own[half].output_dot) : 0;
        }
        mix(sums, grad_scores, Page<W>(keys, page).columns());
    });
    EACH(half, 2) {
        sums.scale(half, rsqrtf((float)W));
        if (tile.exists(half)) sums.store(half, tile.row_of(grad_q, half));
    }
}

// Neighbouring tokens of one sequence that read a page. The first sees `seen` of its keys, and each next one more.
struct Readers {
    u32 first, count, seen;
};

#define READERS                                                                                                        \
    Floats *grad_cache, const Vector *q, const Vector *keys, const Vector *values, const Vector *grad_y,               \
        const QuerySummary *summaries, const u32 *starts, const Readers *all_readers, u64 group
#define PASS_READERS grad_cache, q, keys, values, grad_y, summaries, starts, all_readers, group

// The gradient of a page's keys, or of its values. A block has a page, and its warps share the queries that read it.
// So no sum is shared between blocks, and its order is fixed.
template <int W, bool OF_KEYS> INLINE void grad_page(READERS) {
    Page<W> page_keys(keys, blockIdx.x), page_values(values, blockIdx.x);
    Rows<W> key_rows = page_keys.rows(), value_rows = page_values.rows();
    Wide<W> sums = {};
    for (u32 index = starts[blockIdx.x]; index < starts[blockIdx.x + 1]; index++) {
        Readers readers = all_readers[index];
        u32 count = readers.count * (u32)group;
        for (u32 first = warp() * TILE; first < count; first += warps() * TILE) {
            // Queries past the end repeat the last, and see nothing.
            auto place = [&](int query) {
                u32 number = first + query < count ? first + query : count - 1;
                return query_place(readers.first + number / (u32)group, number % (u32)group, group);
            };
            auto row_of = [&](const Vector *all, int query) { return all + (u64)place(query) * (W / VECTOR); };
            // These have a row for each key, and a column for each query.
            Square factors = dots(key_rows, Rows<W>(row_of(q, row(0)), row_of(q, row(1)))), grad_weights;
            if (OF_KEYS) grad_weights = dots(value_rows, Rows<W>(row_of(grad_y, row(0)), row_of(grad_y, row(1))));
            EACH(cell, 4) {
                u32 number = first + column(cell), seen = number < count ? readers.seen + number / (u32)group : 0;
                QuerySummary summary = summaries[place(column(cell))];
                EACH(half, 2) {
                    float &factor = factors.at[half][cell];
                    factor = fast_exp2(factor * score_scale<W>() - summary.log_total);
                    if (OF_KEYS) factor *= (grad_weights.at[half][cell] - summary.output_dot) * rsqrtf((float)W);
                    if ((u32)row(half) >= seen) factor = 0;
                }
            }
            mix(sums, factors, Columns<W>([&](int cell) { return row_of(OF_KEYS ? q : grad_y, column(cell)); }));
        }
    }
    merge_warps(sums, warps(), [](Wide<W> &own, const Wide<W> &other) { EACH(half, 2) own.add(half, other, 1); });
    if (warp() > 0) return;
    EACH(half, 2) EACH(vector, Wide<W>::VECTORS) {
        Floats grads;
        EACH(i, VECTOR) grads.at[i] = sums.at[half][vector][i];
        grad_cache[page_keys.slot(row(half)) - keys + Wide<W>::place(vector)] = grads;
    }
}

#define TILE_KERNEL KERNEL __launch_bounds__(MOST_SPLITS * WARP)

#define ATTENTION_KERNELS(W)                                                                                           \
    TILE_KERNEL attend_##W(TILES, Vector *y, u64 splits) { attend<W>(PASS_TILES, y, splits); }                         \
    TILE_KERNEL grad_queries_##W(TILES, Vector *grad_q, QuerySummary *summaries, const Vector *grad_y) {               \
        grad_queries<W>(PASS_TILES, grad_q, summaries, grad_y);                                                        \
    }                                                                                                                  \
    TILE_KERNEL grad_keys_##W(READERS) { grad_page<W, true>(PASS_READERS); }                                           \
    TILE_KERNEL grad_values_##W(READERS) { grad_page<W, false>(PASS_READERS); }

ATTENTION_KERNELS(64)
ATTENTION_KERNELS(128)
