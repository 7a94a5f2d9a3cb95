# `min` and `max` give the same whichever operand comes first.
in a: f32[n]            # given: a = [-1, nan, 0, -0]
in b: f32[n]            # given: b = [nan, -1, -0, 0]
out constant: f32[4]    # expect: constant = [nan, nan, -1, -1]
out top: f32[4]         # expect: top = [nan, nan, -1, -1]
# expect: single = [[nan, -1, nan, -1], [nan, -1, nan, -1], [-0, -0, 0, 0], [-0, -0, 0, 0]]
out single: f32[n, 4]
# expect: double = [[nan, -1, nan, -1], [nan, -1, nan, -1], [-0, -0, 0, 0], [-0, -0, 0, 0]]
out double: f64[n, 4]

constant[0] = min(-1.0, nan); constant[1] = min(nan, -1.0)
constant[2] = fmin(-1.0, nan); constant[3] = fmin(nan, -1.0)
top[0] = min(a[0], b[0]); top[1] = min(b[0], a[0]); top[2] = fmin(a[0], b[0]); top[3] = fmin(b[0], a[0])
parallel i in 0..n {
    let x = a[i]; let y = b[i]
    single[i, 0] = min(x, y); single[i, 1] = fmin(x, y)
    single[i, 2] = max(x, y); single[i, 3] = fmax(x, y)
    double[i, 0] = min(f64(x), f64(y)); double[i, 1] = fmin(f64(x), f64(y))
    double[i, 2] = max(f64(x), f64(y)); double[i, 3] = fmax(f64(x), f64(y))
}
