extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ signal, const float* __restrict__ taps, float* __restrict__ y, int n,
    int m) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    float sum = 0;
    for (int k = 0; k < m; k++) sum += taps[k] * signal[i + k];
    y[i] = sum;
}
