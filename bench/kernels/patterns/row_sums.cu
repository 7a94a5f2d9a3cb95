// A thread takes a row.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ a, float* __restrict__ y, int h, int w) {
    int row = blockIdx.x * 256 + threadIdx.x;
    if (row >= h) return;
    float sum = 0;
    for (int column = 0; column < w; column++) sum += a[row * w + column];
    y[row] = sum;
}
