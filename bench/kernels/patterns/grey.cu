extern "C" __global__ void __launch_bounds__(256)
run(const uchar3* __restrict__ photo, unsigned char* __restrict__ y, int n) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i >= n) return;
    uchar3 pixel = photo[i];
    y[i] = (77 * pixel.x + 150 * pixel.y + 29 * pixel.z) / 256;
}
