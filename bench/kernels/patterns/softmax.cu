// A block takes a row, and passes over it three times.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ a, float* __restrict__ y, int w) {
    __shared__ float of_row[2];
    a += blockIdx.x * w, y += blockIdx.x * w;
    float most = __int_as_float(0xFF800000), total = 0;
    for (int x = threadIdx.x; x < w; x += 256) most = fmaxf(most, a[x]);
    most = over_block(most, [](float a, float b) { return fmaxf(a, b); });
    if (threadIdx.x == 0) of_row[0] = most;
    __syncthreads();
    for (int x = threadIdx.x; x < w; x += 256) total += expf(a[x] - of_row[0]);
    total = over_block(total, [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) of_row[1] = total;
    __syncthreads();
    for (int x = threadIdx.x; x < w; x += 256) y[x] = expf(a[x] - of_row[0]) / of_row[1];
}
