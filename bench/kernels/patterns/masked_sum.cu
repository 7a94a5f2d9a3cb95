// The order of the sum varies.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ price, const int* __restrict__ quantity, float* y, int n, int least) {
    float sum = 0;
#pragma unroll 4
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)
        if (quantity[i] >= least) sum += price[i] * quantity[i];
    sum = over_block(sum, [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) atomicAdd(y, sum);
}
