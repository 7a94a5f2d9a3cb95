// A thread takes four items. `n` counts those fours.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ table, const int4* __restrict__ keys, float4* __restrict__ y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    int4 four = keys[i];
    y[i] = {table[four.x], table[four.y], table[four.z], table[four.w]};
}
