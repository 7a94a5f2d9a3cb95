extern "C" __global__ void __launch_bounds__(256)
run(const int* __restrict__ keys, const float* __restrict__ x, float* y, int n, int bins) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) atomicAdd(y + keys[i], x[i]);
}
