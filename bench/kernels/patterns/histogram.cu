// Each block counts in shared memory. A thread takes four keys at a time, and `n` counts those.
extern "C" __global__ void __launch_bounds__(256)
run(const int4* __restrict__ keys, int* y, int n, int bins) {
    __shared__ int counts[4096];
    for (int bin = threadIdx.x; bin < bins; bin += 256) counts[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) {
        int4 four = keys[i];
        atomicAdd(counts + four.x, 1), atomicAdd(counts + four.y, 1);
        atomicAdd(counts + four.z, 1), atomicAdd(counts + four.w, 1);
    }
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += 256) atomicAdd(y + bin, counts[bin]);
}
