extern "C" __global__ void __launch_bounds__(256)
run(const float3* __restrict__ points, const float3* __restrict__ centres, int* __restrict__ y, int n,
    int m) {
    int i = blockIdx.x * 256 + threadIdx.x, nearest = 0;
    if (i >= n) return;
    float3 point = points[i];
    float least = __int_as_float(0x7F800000);
    for (int k = 0; k < m; k++) {
        float3 d = {point.x - centres[k].x, point.y - centres[k].y, point.z - centres[k].z};
        float square = d.x * d.x + d.y * d.y + d.z * d.z;
        if (square < least) least = square, nearest = k;
    }
    y[i] = nearest;
}
