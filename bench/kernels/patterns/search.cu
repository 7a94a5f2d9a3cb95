extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ edges, const float* __restrict__ x, int* __restrict__ y, int n, int m) {
    int i = blockIdx.x * 256 + threadIdx.x, low = 0, high = m;
    if (i >= n) return;
    while (low < high) {
        int middle = (low + high) >> 1;
        if (edges[middle] < x[i]) low = middle + 1; else high = middle;
    }
    y[i] = low;
}
