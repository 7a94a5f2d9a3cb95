extern "C" __global__ void __launch_bounds__(256)
run(const unsigned char* __restrict__ cells, unsigned char* __restrict__ y, int h, int w) {
    int x = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 8 + threadIdx.y, around = 0;
    if (x >= w || row >= h) return;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) around += cells[(row + dy + h) % h * w + (x + dx + w) % w];
    y[row * w + x] = around == 3 || around - cells[row * w + x] == 3;
}
