extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ start, const float* __restrict__ rate, int* __restrict__ y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x, k = 0;
    if (i >= n) return;
    for (float v = start[i]; v < 50 && k < 200; k++) v = v * 1.02f + rate[i] * v * 0.1f;
    y[i] = k;
}
