// A thread takes a row.
extern "C" __global__ void __launch_bounds__(256)
run(const int* __restrict__ starts, const int* __restrict__ columns, const float* __restrict__ values,
    const float* __restrict__ x, float* __restrict__ y, int n) {
    int row = blockIdx.x * 256 + threadIdx.x;
    if (row >= n) return;
    float sum = 0;
    for (int at = starts[row]; at < starts[row + 1]; at++) sum += values[at] * x[columns[at]];
    y[row] = sum;
}
