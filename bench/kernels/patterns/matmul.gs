in a: f32[n, n]
in b: f32[n, n]
out y: f32[n, n]

parallel i in 0..n, j in 0..n {
    var sum = 0.0
    for k in 0..n { sum += a[i, k] * b[k, j] }
    y[i, j] = sum
}
