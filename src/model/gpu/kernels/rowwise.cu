// Operations on single values and on rows. A `width` counts vectors, unless its rows are of `float`.

// `sum = x + update`, and `normed` is its RMS norm. With no `update`, `x` itself is normed.
// A block takes a row, and a thread one vector of it.
ROW_KERNEL add_norm(Vector *sum, Vector *normed, const Vector *x, const Vector *update, const Vector *weight, u64 width,
                    Real epsilon) {
    bool is_inside = threadIdx.x < width;
    u64 at = blockIdx.x * width + threadIdx.x;
    Vector values = {}, weights = {};
    if (is_inside) {
        values = x[at];
        weights = weight[threadIdx.x];
    }
    if (is_inside && update) {
        Vector terms = update[at];
        values = Vector::of([&](int i) { return values[i] + terms[i]; });
        sum[at] = values;
    }
    float squares = 0;
    EACH(i, VECTOR) squares += values[i] * values[i];
    float scale = rsqrtf(reduce_block(squares, Sum()) / (u32)(width * VECTOR) + epsilon);
    if (is_inside) normed[at] = Vector::of([&](int i) { return values[i] * scale * weights[i]; });
}

// The gradient of a norm's input `x`. `grad_residual`, if given, is added to it.
ROW_KERNEL norm_backward(Vector *grad_x, const Vector *x, const Vector *weight, const Vector *grad_y,
                         const Vector *grad_residual, u64 width, Real epsilon) {
    bool is_inside = threadIdx.x < width;
    u64 at = blockIdx.x * width + threadIdx.x;
    Vector values = {}, weights = {}, grads = {}, residual = {};
    if (is_inside) {
        values = x[at];
        weights = weight[threadIdx.x];
        grads = grad_y[at];
        if (grad_residual) residual = grad_residual[at];
    }
    float squares = 0, dot = 0, count = (u32)(width * VECTOR);
    EACH(i, VECTOR) {
        squares += values[i] * values[i];
        dot += grads[i] * weights[i] * values[i];
    }
    float scale = rsqrtf(reduce_block(squares, Sum()) / count + epsilon);
    float along = reduce_block(dot, Sum()) * scale * scale / count;
    if (!is_inside) return;
    grad_x[at] = Vector::of([&](int i) { return residual[i] + scale * (grads[i] * weights[i] - along * values[i]); });
}

ROW_KERNEL softmax(float *y, const float *x, u64 width, Real sharpness) {
    x += blockIdx.x * width;
    y += blockIdx.x * width;
    float largest = MINUS_INFINITY, total = 0;
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) largest = fmaxf(largest, x[i]);
    largest = reduce_block(largest, Max());
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) total += expf((x[i] - largest) * sharpness);
    total = reduce_block(total, Sum());
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) y[i] = expf((x[i] - largest) * sharpness) / total;
}

// A thread's vector, in a kernel with a thread for each vector of a matrix. There are fewer than 2³² of them.
struct Cell {
    u32 row, column;

    INLINE Cell(u64 width) : row((u32)thread_in_grid() / (u32)width), column((u32)thread_in_grid() % (u32)width) {}

    INLINE u64 in(u64 width) const { return row * width + column; }
};

INLINE float sigmoid(float x) { return __fdividef(1, 1 + fast_exp2(-x * LOG2_E)); }

// A row of `x` is the gates, and then the values that they scale.
KERNEL swiglu(u64 cells, Vector *y, const Vector *x, u64 width) {
    if (thread_in_grid() >= cells) return;
    u64 at = Cell(width).in(2 * width);
    Vector gates = x[at], ups = x[at + width];
    y[thread_in_grid()] = Vector::of([&](int i) { return gates[i] * sigmoid(gates[i]) * ups[i]; });
}

KERNEL swiglu_backward(u64 cells, Vector *grad_x, const Vector *x, const Vector *grad_y, u64 width) {
    if (thread_in_grid() >= cells) return;
    u64 at = Cell(width).in(2 * width);
    Vector gates = x[at], ups = x[at + width], grads = grad_y[thread_in_grid()];
    float open[VECTOR];
    EACH(i, VECTOR) open[i] = sigmoid(gates[i]);
    grad_x[at] = Vector::of([&](int i) { return grads[i] * ups[i] * open[i] * (1 + gates[i] * (1 - open[i])); });
    grad_x[at + width] = Vector::of([&](int i) { return grads[i] * gates[i] * open[i]; });
}

KERNEL add_bias(u64 cells, Vector *y, const Vector *bias, u64 width) {
    if (thread_in_grid() >= cells) return;
    Vector values = y[thread_in_grid()], terms = bias[Cell(width).column];
    y[thread_in_grid()] = Vector::of([&](int i) { return values[i] + terms[i]; });
}

// Marks an id that stands for a token of the step before, which the host has not seen yet, as in `runner.rs`.
constexpr u32 PENDING = 1u << 31;

// The rows of `table` that `ids` name. A failed draw names no row, and gets the last.
KERNEL gather_rows(u64 cells, Vector *y, const Vector *table, const u32 *ids, const u32 *drawn, u64 rows, u64 width) {
    if (thread_in_grid() >= cells) return;
    Cell cell(width);
    u32 id = ids[cell.row];
    if (id & PENDING) id = drawn[id & ~PENDING];
    y[thread_in_grid()] = table[(id < rows ? id : rows - 1) * width + cell.column];
}
