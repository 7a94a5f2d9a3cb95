# Fast maths may lose the last few bits, but no more, and leaves integers alone.
# mode: fast-math
in x: f32[n]            # given: x = [0.25, 2.0]
# expect: y = [
#     [12.0, 0.5, 2.0, 1.2840254, 1.1892071, -1.3862944, -2.0, 0.2474040, 0.9689124, 0.7071068],
#     [1.5, 1.4142136, 0.7071068, 7.3890561, 4.0, 0.6931472, 1.0, 0.9092974, -0.4161468, 4.0],
# ] within 2e-5
out y: f32[n, 10]
out sum: f32            # expect: sum = 6.3125 within 1e-5
out exact: i32[n]       # expect: exact = [2396745, 2396745]

parallel i in 0..n {
    let v = x[i]
    y[i, 0] = 3 / v; y[i, 1] = sqrt(v); y[i, 2] = rsqrt(v); y[i, 3] = exp(v); y[i, 4] = exp2(v)
    y[i, 5] = log(v); y[i, 6] = log2(v); y[i, 7] = sin(v); y[i, 8] = cos(v); y[i, 9] = pow(v, v)
    sum += v * v + v
    exact[i] = (16777217 + i) // 7
}
