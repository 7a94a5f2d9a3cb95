extern "C" __global__ void __launch_bounds__(256)
run(const float* __restrict__ re, const float* __restrict__ im, int* __restrict__ y, int h, int w,
    int limit) {
    int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y;
    if (column >= w || row >= h) return;
    float c_re = re[column], c_im = im[row], a = 0, b = 0;
    int iterations = 0;
    while (iterations < limit && a * a + b * b <= 4) {
        float next = a * a - b * b + c_re;
        b = 2 * a * b + c_im;
        a = next;
        iterations++;
    }
    y[row * w + column] = iterations;
}
