// `m` is the result's side.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ a, float* __restrict__ y, int m) {
    int k = blockIdx.x * 32 + threadIdx.x, j = blockIdx.y * 8 + threadIdx.y, i = blockIdx.z, n = m + 2;
    if (k >= m || j >= m) return;
    const float* at = a + ((i + 1) * n + j + 1) * n + k + 1;
    y[(i * m + j) * m + k] = at[-n * n] + at[n * n] + at[-n] + at[n] + at[-1] + at[1] - 6 * at[0];
}
