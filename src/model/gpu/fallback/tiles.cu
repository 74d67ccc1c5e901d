// Products of 16-row matrices that one warp holds, laid out as the tensor cores' m16n8k16 instruction wants them.
//
// Each four lanes share the rows `row(0)` and `row(1)`, and split their columns.

constexpr int TILE = 16;

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)

INLINE int row(int half) { return lane() / 4 + 8 * half; }

// The columns of a `Square` that this lane holds.
INLINE int column(int cell) { return lane() % 4 * 2 + cell % 2 + cell / 2 * 8; }

struct Square {
    float at[2][4];
};

// Of each 16 columns, a lane holds the four from `lane() % 4 * 4` on.
template <int W> struct Wide {
    float at[2][W / 4];

    template <typename Write> INLINE void each(int half, Write write) const {
        EACH(cell, W / 4) write(cell / 4 * TILE + lane() % 4 * 4 + cell % 4, at[half][cell]);
    }
};

// Multiplies 16 × 16 by 16 × 8. A lane gives four terms of its two rows, and the same four of column `lane() / 4`.
// It gets the sums for its rows at columns `column(0)` and `column(1)`.
INLINE void multiply(float &upper0, float &upper1, float &lower0, float &lower1, Run<4> upper, Run<4> lower,
                     Run<4> terms) {
#if BF16 && defined(__CUDA_ARCH__)
    u32 a[2][2], b[2];
    memcpy(a[0], &upper, 8), memcpy(a[1], &lower, 8), memcpy(b, &terms, 8);
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(upper0), "+f"(upper1), "+f"(lower0), "+f"(lower1)
                 : "r"(a[0][0]), "r"(a[1][0]), "r"(a[0][1]), "r"(a[1][1]), "r"(b[0]), "r"(b[1]));
#else
#pragma unroll 1
    for (int quarter = 0; quarter < 4; quarter++) {
        Run<4> top = from_lane(upper, row(0) * 4 + quarter), bottom = from_lane(lower, row(0) * 4 + quarter);
        Run<4> left = from_lane(terms, column(0) * 4 + quarter), right = from_lane(terms, column(1) * 4 + quarter);
        EACH(term, 4) {
            upper0 += top.at[term] * left.at[term], upper1 += top.at[term] * right.at[term];
            lower0 += bottom.at[term] * left.at[term], lower1 += bottom.at[term] * right.at[term];
        }
    }
#endif
}

// The dot product of each of `a`'s rows with each of `b`'s. Both give a row's address from its index.
template <int W, typename A, typename B> INLINE Square dots(A a, B b) {
    Square sums = {};
    const T *rows[2][2] = {{a(row(0)), a(row(1))}, {b(row(0)), b(row(1))}};
    EACH(chunk, W / TILE) {
        // Terms may go in any order, so each lane takes four that are next to each other.
        int first = chunk * TILE + lane() % 4 * 4;
        Run<4> upper = load<4>(rows[0][0] + first), lower = load<4>(rows[0][1] + first);
        EACH(side, 2) {
            multiply(sums.at[0][2 * side], sums.at[0][2 * side + 1], sums.at[1][2 * side], sums.at[1][2 * side + 1],
                     upper, lower, load<4>(rows[1][side] + first));
        }
    }
    return sums;
}

// `sums += weights · b`.
template <int W, typename B> INLINE void mix(Wide<W> &sums, const Square &weights, B b) {
    Run<4> upper, lower;
    const T *rows[4];
    EACH(cell, 4) {
        upper.at[cell] = rounded(weights.at[0][cell]), lower.at[cell] = rounded(weights.at[1][cell]);
        rows[cell] = b(column(cell));
    }
    EACH(chunk, W / TILE) {
        // One product takes the even columns and one the odd, so that each load brings two values.
        Run<4> terms[2];
        EACH(cell, 4) {
            Run<2> pair = load<2>(rows[cell] + chunk * TILE + lane() / 4 * 2);
            terms[0].at[cell] = pair.at[0], terms[1].at[cell] = pair.at[1];
        }
        EACH(odd, 2) {
            int cell = 4 * chunk + odd;
            multiply(sums.at[0][cell], sums.at[0][cell + 2], sums.at[1][cell], sums.at[1][cell + 2], upper, lower,
                     terms[odd]);
        }
    }
}
