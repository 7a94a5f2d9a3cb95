// A block of 16×16 threads passes squares of both matrices through shared memory.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ y, int n) {
    __shared__ float left[16][16], right[16][16];
    int u = threadIdx.y, v = threadIdx.x, i = blockIdx.y * 16 + u, j = blockIdx.x * 16 + v;
    float sum = 0;
    for (int first = 0; first < n; first += 16) {
        left[u][v] = a[i * n + first + v], right[u][v] = b[(first + u) * n + j];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += left[u][k] * right[k][v];
        __syncthreads();
    }
    y[i * n + j] = sum;
}
