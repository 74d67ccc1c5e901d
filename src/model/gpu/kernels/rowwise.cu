// Operations on single values and on rows.

INLINE float inverse_size(const T *x, u64 width, float epsilon) {
    float squares = 0;
    EACH_COLUMN(i) squares += x[i] * x[i];
    return rsqrtf(across_block(squares, Sum()) / width + epsilon);
}

ROW_KERNEL rms_norm(T *y, const T *x, const T *weight, u64 width, Real epsilon) {
    x += blockIdx.x * width, y += blockIdx.x * width;
    float scale = inverse_size(x, width, epsilon);
    EACH_COLUMN(i) y[i] = rounded(x[i] * scale * weight[i]);
}

ROW_KERNEL rms_norm_backward(T *to_x, const T *x, const T *weight, const T *to_y, u64 width, Real epsilon) {
    to_x += blockIdx.x * width, x += blockIdx.x * width, to_y += blockIdx.x * width;
    float scale = inverse_size(x, width, epsilon), along = 0;
    EACH_COLUMN(i) along += to_y[i] * weight[i] * x[i];
    along = across_block(along, Sum()) * scale * scale / width;
    EACH_COLUMN(i) to_x[i] = rounded(scale * (to_y[i] * weight[i] - along * x[i]));
}

INLINE float largest_of(const float *x, u64 width) {
    float largest = MINUS_INFINITY;
    EACH_COLUMN(i) largest = fmaxf(largest, x[i]);
    return across_block(largest, Largest());
}

ROW_KERNEL softmax(float *y, const float *x, u64 width, Real sharpness) {
    x += blockIdx.x * width, y += blockIdx.x * width;
    float largest = largest_of(x, width), total = 0;
    EACH_COLUMN(i) total += y[i] = expf((x[i] - largest) * sharpness);
    total = across_block(total, Sum());
    EACH_COLUMN(i) y[i] /= total;
}

// A thread turns one pair. The tokens of `x` are `stride` apart.
KERNEL rope(u64 pairs, T *y, const T *x, u64 stride, const float *cos, const float *sin, u64 heads, u64 half) {
    u64 pair = thread_in_grid();
    if (pair >= pairs) return;
    u64 token = pair / (heads * half), head = pair / half % heads, i = pair % half;
    x += token * stride + head * 2 * half + i, y += (token * heads + head) * 2 * half + i;
    float c = cos[token * half + i], s = sin[token * half + i], a = x[0], b = x[half];
    y[0] = rounded(a * c - b * s);
    y[half] = rounded(b * c + a * s);
}

INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

KERNEL swiglu(u64 cells, T *y, const T *x, u64 width) {
    u64 cell = thread_in_grid(), gate = cell + cell / width * width;
    if (cell < cells) y[cell] = rounded(x[gate] * sigmoid(x[gate]) * x[gate + width]);
}

KERNEL swiglu_backward(u64 cells, T *to_x, const T *x, const T *to_y, u64 width) {
    u64 cell = thread_in_grid(), gate = cell + cell / width * width;
    if (cell >= cells) return;
    float open = sigmoid(x[gate]);
    to_x[gate] = rounded(to_y[cell] * x[gate + width] * open * (1 + x[gate] * (1 - open)));
    to_x[gate + width] = rounded(to_y[cell] * x[gate] * open);
}

KERNEL accumulate(u64 cells, T *sum, const T *term, Real scale) {
    u64 cell = thread_in_grid();
    if (cell < cells) sum[cell] = rounded(sum[cell] + scale * term[cell]);
}

KERNEL accumulate_in_f32(u64 cells, float *sum, const T *term, Real scale) {
    u64 cell = thread_in_grid();
    if (cell < cells) sum[cell] += scale * term[cell];
}

// The constants are those of `cpu::Adam`. It leaves the gradient at zero.
KERNEL adam(u64 cells, float *weights, float *gradient, float *first, float *second, Real clip, Real slow, Real slower,
            Real decay, Real rate, Real correction, Real epsilon) {
    u64 cell = thread_in_grid();
    if (cell >= cells) return;
    float clipped = gradient[cell] * clip;
    float mean = first[cell] = slow * first[cell] + (1 - slow) * clipped;
    float square = second[cell] = slower * second[cell] + (1 - slower) * clipped * clipped;
    weights[cell] = weights[cell] * decay - rate * mean / (sqrtf(square) * correction + epsilon);
    gradient[cell] = 0;
}
