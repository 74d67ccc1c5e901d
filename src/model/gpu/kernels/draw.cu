// Draws tokens as `cpu::draw` does: by inverting the cumulative distribution at one uniform number.
//
// A block takes a row. Its warps each weigh a part of the row, the part that holds the number is split among them
// again, and so on down to one token. No stage is serial, and the logits are read as the output head wrote them.

// `uniform` is a double, in words so that a draw may start at any word.
struct Draw {
    float temperature, top_p;
    u32 uniform[2];
};

// What some tokens weigh. Those above the nucleus's edge are all kept, and those on it only until it is full.
struct Mass {
    float above, ties;
};

struct Distribution {
    const Vector *logits;
    u32 tokens;
    // A token's weight is 2^((logit − largest) × sharpness).
    float largest, sharpness;
    // The least logit in the nucleus.
    float edge;

    INLINE u32 vectors() const { return (tokens + VECTOR - 1) / VECTOR; }

    INLINE float weight(float logit) const { return fast_exp2((logit - largest) * sharpness); }

    // Gives `take` each logit of every `step`th vector from `first` to `end`.
    template <typename Take> INLINE void each_logit(u32 first, u32 end, u32 step, Take take) const {
        u32 whole = end < tokens / VECTOR ? end : tokens / VECTOR, index = first;
#pragma unroll 4
        for (; index < whole; index += step) {
            Vector vector = logits[index];
            EACH(i, VECTOR) take(vector[i]);
        }
        // The row's last vector may end in padding.
        if (index < end) {
            Vector vector = logits[index];
            EACH(i, VECTOR) if (index * VECTOR + i < tokens) take(vector[i]);
        }
    }

    INLINE void add(Mass &mass, float logit) const {
        // A NaN is neither below nor on the edge, so it spoils the sum and is noticed.
        mass.above += logit <= edge ? 0 : weight(logit);
        mass.ties += logit == edge;
    }

    INLINE float find_largest() const {
        float found = MINUS_INFINITY;
        each_logit(threadIdx.x, vectors(), blockDim.x, [&](float logit) { found = fmaxf(found, logit); });
        return reduce_block(found, Max());
    }

    // The weight of all logits that are at least `floor`.
    INLINE float weight_from(float floor) const {
        float sum = 0;
        each_logit(threadIdx.x, vectors(), blockDim.x, [&](float logit) { sum += logit < floor ? 0 : weight(logit); });
        return reduce_block(sum, Sum());
    }

    // The largest value from which the logits weigh `wanted`. It is found bit by bit, with no sort.
    INLINE float find_edge(float wanted) const {
        // Floats sort as these keys do: negative ones have all their bits flipped, and the others their sign.
        auto value = [](u32 key) { return __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key & (BF16 ? ~0xffffu : ~0u)); };
        u32 key = 0;
        for (u32 bit = 1u << 31; bit > (BF16 ? 0xffff : 0); bit >>= 1) {
            float floor = value(key | bit);
            if (floor <= largest && weight_from(floor) >= wanted) key |= bit;
        }
        return value(key);
    }

    // Each warp weighs `part` vectors, from `first` on and before `end`. Lane i gets warp i's result.
    INLINE Mass weigh_parts(u32 first, u32 end, u32 part) const {
        __shared__ Mass by_warp[MOST_THREADS / WARP];
        u32 start = first + warp() * part;
        Mass mass = {};
        each_logit(start + lane(), start + part < end ? start + part : end, WARP, [&](float logit) { add(mass, logit); });
        mass = {reduce_lanes(mass.above, WARP, Sum()), reduce_lanes(mass.ties, WARP, Sum())};
        __syncthreads();
        if (lane() == 0) by_warp[warp()] = mass;
        __syncthreads();
        return lane() < (int)warps() ? by_warp[lane()] : Mass{};
    }

    // Lane i gets the mass of the vector's token i.
    INLINE Mass weigh_tokens(u32 index) const {
        Vector vector = logits[index];
        Mass mass = {};
        EACH(i, VECTOR) if (i == lane() && index * VECTOR + i < tokens) add(mass, vector[i]);
        return mass;
    }
};

INLINE double sum_of_earlier_lanes(double value) {
    double sum = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        double earlier = from_lane(sum, (lane() + WARP - distance) % WARP);
        if (lane() >= distance) sum += earlier;
    }
    sum = from_lane(sum, (lane() + WARP - 1) % WARP);
    return lane() > 0 ? sum : 0;
}

// Where the search stands. Every thread holds the same.
struct Search {
    // The weight still to pass over, and the ties still to keep, from the start of the part in hand.
    double rest, ties;
    double tie_weight;

    // Steps into the lane's part that holds `rest`. What rounding leaves over goes to the last part with any weight.
    INLINE u32 choose(Mass mass) {
        double ties_left = fmax(ties - sum_of_earlier_lanes(mass.ties), 0.0);
        double share = mass.above + fmin((double)mass.ties, ties_left) * tie_weight;
        double before = sum_of_earlier_lanes(share);
        u32 chosen = warp_max(share > 0 && before <= rest ? lane() : 0);
        rest -= from_lane(before, chosen);
        ties = from_lane(ties_left, chosen);
        return chosen;
    }
};

// Gives 2³² − 1 for a row that holds a NaN. Rows are `stride` vectors apart. A block needs at least two warps.
ROW_KERNEL draw(u32 *drawn, const Vector *logits, const Draw *draws, u64 stride, u64 tokens) {
    Draw draw = draws[blockIdx.x];
    double uniform;
    memcpy(&uniform, draw.uniform, sizeof uniform);
    bool is_greedy = draw.temperature < 1e-37f;
    Distribution row = {logits + blockIdx.x * stride, (u32)tokens};
    row.largest = row.find_largest();
    row.sharpness = is_greedy ? 1 : LOG2_E / draw.temperature;
    row.edge = is_greedy ? row.largest : MINUS_INFINITY;
    float wanted = 0;
    if (!is_greedy && draw.top_p < 1) {
        wanted = row.weight_from(MINUS_INFINITY) * draw.top_p;
        row.edge = row.find_edge(wanted);
    }

    u32 first = 0, end = row.vectors(), part = (end + warps() - 1) / warps();
    Mass mass = row.weigh_parts(first, end, part);
    double above = reduce_lanes(mass.above, WARP, Sum()), ties = reduce_lanes(mass.ties, WARP, Sum());
    Search search = {0, 0, row.weight(row.edge)};
    if (search.tie_weight > 0) search.ties = fmin(fmax(ceil((wanted - above) / search.tie_weight), 1.0), ties);
    double total = above + search.ties * search.tie_weight;
    search.rest = uniform * total;
    while (true) {
        first += search.choose(mass) * part;
        end = first + part < end ? first + part : end;
        if (part == 1) break;
        part = (end - first + warps() - 1) / warps();
        mass = row.weigh_parts(first, end, part);
    }
    u32 token = first * VECTOR + search.choose(row.weigh_tokens(first));
    if (threadIdx.x == 0) drawn[blockIdx.x] = total > 0 ? token : 0xffffffff;
}
