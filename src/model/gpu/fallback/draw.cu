// Draws tokens as `cpu::draw` does: by inverting the cumulative distribution at one uniform number.

struct Draw {
    double row, temperature, top_p, uniform;
};

// A row's unnormalised probabilities.
struct Weights {
    const float *logits;
    u64 width;
    float largest, sharpness;

    INLINE float operator[](u64 token) const { return expf((logits[token] - largest) * sharpness); }

    // The sum of those that are at least `floor`.
    INLINE float from(float floor) const {
        float sum = 0;
        EACH_COLUMN(token) {
            float weight = (*this)[token];
            sum += weight < floor ? 0 : weight;
        }
        return across_block(sum, Sum());
    }

    // The least weight in the nucleus. Positive floats sort as their bits do, so it is found bit by bit, with no sort.
    INLINE float edge(float wanted) const {
        u32 bits = 0;
        for (u32 bit = 1u << 29; bit > 0; bit >>= 1) {
            if (from(__uint_as_float(bits | bit)) >= wanted) bits |= bit;
        }
        return __uint_as_float(bits);
    }
};

INLINE float largest_of(const float *x, u64 width) {
    float largest = MINUS_INFINITY;
    EACH_COLUMN(i) largest = fmaxf(largest, x[i]);
    return across_block(largest, Largest());
}

// A block draws one token, or gives 2³² − 1 if the logits hold a NaN.
ROW_KERNEL draw(u32 *tokens, const float *logits, const Draw *draws, u64 width) {
    Draw draw = draws[blockIdx.x];
    logits += (u64)draw.row * width;
    bool greedy = draw.temperature < 1e-37;
    Weights weights = {logits, width, largest_of(logits, width), greedy ? 3e38f : 1 / (float)draw.temperature};
    float total = weights.from(0), wanted = greedy ? 1 : total * (float)draw.top_p;
    // Weights above the edge are kept. Of those that equal it, the first are kept until they make up what is wanted.
    float edge = greedy ? 1 : draw.top_p < 1 ? weights.edge(wanted) : 0;

    // Each thread sums a stretch of tokens, so that the first has only stretches to go through, and then one's tokens.
    __shared__ double above[MOST_THREADS];
    __shared__ u32 ties[MOST_THREADS];
    u64 stretch = (width + blockDim.x - 1) / blockDim.x;
    double sum = 0;
    u32 equal = 0;
    for (u64 token = threadIdx.x * stretch; token < (threadIdx.x + 1) * stretch && token < width; token++) {
        float weight = weights[token];
        sum += weight > edge ? weight : 0;
        equal += weight == edge;
    }
    above[threadIdx.x] = sum, ties[threadIdx.x] = equal;
    __syncthreads();
    if (threadIdx.x > 0) return;
    tokens[blockIdx.x] = 0xffffffff;
    if (total != total) return;

    sum = 0, equal = 0;
    for (u32 thread = 0; thread < blockDim.x; thread++) sum += above[thread], equal += ties[thread];
    double spare = edge > 0 ? fmin(fmax(ceil((wanted - sum) / edge), 1.0), (double)equal) : 0;
    double rest = draw.uniform * (sum + spare * edge), chosen_rest = 0, chosen_spare = 0;
    u64 chosen = 0;
    // Rounding may leave a little over at the end. That goes to the last stretch, and token, with any weight.
    for (u32 thread = 0; thread < blockDim.x && rest >= 0; thread++) {
        double kept = fmin((double)ties[thread], spare), share = above[thread] + kept * edge;
        if (share > 0) chosen = thread, chosen_rest = rest, chosen_spare = spare;
        rest -= share, spare -= kept;
    }
    for (u64 token = chosen * stretch; token < (chosen + 1) * stretch && token < width && chosen_rest >= 0; token++) {
        float weight = weights[token];
        if (weight > edge || (weight == edge && chosen_spare-- > 0)) tokens[blockIdx.x] = token, chosen_rest -= weight;
    }
}
