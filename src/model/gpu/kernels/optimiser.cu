// The optimiser's kernels, which are all in f32.

// Each block leaves the sum of its share of the squares.
ROW_KERNEL sum_squares(float *sums, const float *x, u64 cells) {
    float sum = 0;
#pragma unroll 4
    for (u64 cell = thread_in_grid(); cell < cells; cell += gridDim.x * blockDim.x) sum += x[cell] * x[cell];
    sum = reduce_block(sum, Sum());
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// The constants are those of `cpu::Adam`. It leaves the gradient at zero.
KERNEL adam(u64 cells, float *weights, float *gradient, float *first, float *second, Real clip, Real beta1, Real beta2,
            Real decay, Real rate, Real correction, Real epsilon) {
    u64 cell = thread_in_grid();
    if (cell >= cells) return;
    float clipped = gradient[cell] * clip;
    float mean = first[cell] = beta1 * first[cell] + (1 - beta1) * clipped;
    float square = second[cell] = beta2 * second[cell] + (1 - beta2) * clipped * clipped;
    weights[cell] = weights[cell] * decay - rate * mean / (sqrtf(square) * correction + epsilon);
    gradient[cell] = 0;
}
