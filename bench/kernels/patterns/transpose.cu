// A block of 32×8 threads passes a square of 32×32 through shared memory.
extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ a, float* __restrict__ y, int h, int w) {
    __shared__ float square[32][33];
    int top = blockIdx.y * 32, left = blockIdx.x * 32, x = threadIdx.x;
#pragma unroll
    for (int k = 0; k < 32; k += 8) square[threadIdx.y + k][x] = a[(top + threadIdx.y + k) * w + left + x];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 32; k += 8) y[(left + threadIdx.y + k) * h + top + x] = square[x][threadIdx.y + k];
}
