// Products of 16-row matrices that one warp holds, laid out as the tensor cores' m16n8k16 instruction wants them.
//
// A sum's terms may go in any order, and so may a result's columns. Both are chosen so that every lane loads whole
// vectors from memory straight into the registers that the instruction reads, with no stop in shared memory.

constexpr int TILE = 16;

// Each four lanes share the rows `row(0)` and `row(1)`, and split their columns.
INLINE int row(int half) { return lane() / 4 + 8 * half; }

// The columns of a `Square` that this lane holds.
INLINE int column(int cell) { return lane() % 4 * 2 + cell % 2 + cell / 2 * 8; }

// [16, 16]
struct Square {
    float at[2][4];
};

// [16, W], as an operand of `dots`.
template <int W> struct Rows {
    Vector at[2][W / 32];

    // `upper` and `lower` are where `row(0)` and `row(1)` start.
    INLINE Rows(const Vector *upper, const Vector *lower) {
        EACH(chunk, W / 32) {
            at[0][chunk] = upper[chunk * 4 + lane() % 4];
            at[1][chunk] = lower[chunk * 4 + lane() % 4];
        }
    }
};

// [16, W], as the operand of `mix`.
template <int W> struct Columns {
    Vector at[4][W / 64];

    // `start(cell)` is where row `column(cell)` starts.
    template <typename Start> INLINE Columns(Start start) {
        EACH(cell, 4) EACH(chunk, W / 64) at[cell][chunk] = start(cell)[chunk * 8 + lane() / 4];
    }
};

// [16, W], as the result of `mix`.
template <int W> struct Wide {
    static constexpr int VECTORS = W / 32;
    float at[2][VECTORS][VECTOR];

    // The place in its row of one of this lane's vectors.
    static INLINE int place(int vector) { return vector / 2 * 8 + lane() % 4 * 2 + vector % 2; }

    INLINE void scale(int half, float factor) { EACH(vector, VECTORS) EACH(i, VECTOR) at[half][vector][i] *= factor; }

    INLINE void add(int half, const Wide &other, float factor) {
        EACH(vector, VECTORS) EACH(i, VECTOR) at[half][vector][i] += factor * other.at[half][vector][i];
    }

    INLINE void store(int half, Vector *start) const {
        EACH(vector, VECTORS) start[place(vector)] = Vector::of([&](int i) { return at[half][vector][i]; });
    }
};

struct Quad {
    Pair pairs[2];
};

// Multiplies 16 × 16 by 16 × 8. A lane gives four terms of its two rows, and the same four of column `lane() / 4`.
// It gets the sums for its rows at columns `column(0)` and `column(1)`.
INLINE void multiply(float &upper0, float &upper1, float &lower0, float &lower1, Quad upper, Quad lower, Quad terms) {
#if BF16 && defined(__CUDA_ARCH__)
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(upper0), "+f"(upper1), "+f"(lower0), "+f"(lower1)
        : "r"(upper.pairs[0].bits), "r"(lower.pairs[0].bits), "r"(upper.pairs[1].bits), "r"(lower.pairs[1].bits),
          "r"(terms.pairs[0].bits), "r"(terms.pairs[1].bits));
#else
#pragma unroll 1
    for (int quarter = 0; quarter < 4; quarter++) {
        Quad top = from_lane(upper, row(0) * 4 + quarter), bottom = from_lane(lower, row(0) * 4 + quarter);
        Quad left = from_lane(terms, column(0) * 4 + quarter), right = from_lane(terms, column(1) * 4 + quarter);
        EACH(pair, 2) EACH(side, 2) {
            upper0 += top.pairs[pair][side] * left.pairs[pair][side];
            upper1 += top.pairs[pair][side] * right.pairs[pair][side];
            lower0 += bottom.pairs[pair][side] * left.pairs[pair][side];
            lower1 += bottom.pairs[pair][side] * right.pairs[pair][side];
        }
    }
#endif
}

// `a · bᵀ`.
template <int W> INLINE Square dots(const Rows<W> &a, const Rows<W> &b) {
    Square sums = {};
    EACH(chunk, W / 32) EACH(step, 2) {
        auto quad = [&](const Rows<W> &rows, int half) {
            return Quad{{rows.at[half][chunk].pairs[2 * step], rows.at[half][chunk].pairs[2 * step + 1]}};
        };
        EACH(side, 2) {
            multiply(sums.at[0][2 * side], sums.at[0][2 * side + 1], sums.at[1][2 * side], sums.at[1][2 * side + 1],
                     quad(a, 0), quad(a, 1), quad(b, side));
        }
    }
    return sums;
}

// `sums += weights · b`.
template <int W> INLINE void mix(Wide<W> &sums, const Square &weights, const Columns<W> &b) {
    Quad rounded[2];
    EACH(half, 2) EACH(pair, 2) {
        rounded[half].pairs[pair] = Pair::of(weights.at[half][2 * pair], weights.at[half][2 * pair + 1]);
    }
    EACH(chunk, W / 64) EACH(i, VECTOR) {
        Quad terms;
        EACH(pair, 2) {
            terms.pairs[pair] = Pair::zip(b.at[2 * pair][chunk].pairs[i / 2], b.at[2 * pair + 1][chunk].pairs[i / 2], i % 2);
        }
        multiply(sums.at[0][2 * chunk][i], sums.at[0][2 * chunk + 1][i], sums.at[1][2 * chunk][i],
                 sums.at[1][2 * chunk + 1][i], rounded[0], rounded[1], terms);
    }
}

// The most warps that share one piece of work.
constexpr int MOST_SPLITS = 8;

// Merges the `value`s of a block's first `splits` warps into the first's, lane by lane. `splits` is a power of two.
template <typename V, typename Merge> INLINE void merge_warps(V &value, u32 splits, Merge merge) {
    constexpr int WORDS = sizeof(V) / 4;
    __shared__ float offered[MOST_SPLITS / 2][WORDS][WARP];
    for (u32 half = splits / 2; half > 0; half /= 2) {
        float words[WORDS];
        if (half <= warp() && warp() < 2 * half) {
            memcpy(words, &value, sizeof(V));
            EACH(word, WORDS) offered[warp() - half][word][lane()] = words[word];
        }
        __syncthreads();
        if (warp() < half) {
            V other;
            EACH(word, WORDS) words[word] = offered[warp()][word][lane()];
            memcpy(&other, words, sizeof(V));
            merge(value, other);
        }
        __syncthreads();
    }
}
