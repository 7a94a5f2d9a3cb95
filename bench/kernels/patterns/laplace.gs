# A stencil in three dimensions.
in a: f32[n, n, n]
out y: f32[n - 2, n - 2, n - 2]

parallel i in 1..n - 1, j in 1..n - 1, k in 1..n - 1 {
    y[i - 1, j - 1, k - 1] = a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k] +
        a[i, j, k - 1] + a[i, j, k + 1] - 6 * a[i, j, k]
}
