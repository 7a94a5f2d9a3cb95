// A thread takes four items per iteration. `n` counts those fours. The order of the sum varies.
extern "C" __global__ void __launch_bounds__(256)
run(const float4* __restrict__ a, float* y, int n) {
    float sum = 0;
#pragma unroll 4
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        float4 v = a[i];
        sum += (v.x + v.y) + (v.z + v.w);
    }
    sum = over_block(sum, [](float a, float b) { return a + b; });
    if (threadIdx.x == 0) atomicAdd(y, sum);
}
