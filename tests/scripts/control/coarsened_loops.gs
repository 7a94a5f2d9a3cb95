# Where all items take the same branches, a compiled thread runs four through its loops together.
# These stages have full tiles, and guarded ones along each axis.
in a: i32[h, k]         # given: a = range(9, 7)
in b: i32[k, w]         # given: b = range(7, 37)
in v: f32[n]            # given: v = range(140)
param skipped = 3
out product: i32[h, w]  # expect: product[2, 5] = 14840
                        # expect: product[8, 36] = 61747
out inner: i32[h, w]    # expect: inner[1, 1] = 72
                        # expect: inner[4, 0] = 0
                        # expect: sum(inner) = 74004
out spread: f32[n]      # expect: spread[5] = 9032
                        # expect: spread[139] = -9594

parallel y in 0..h, x in 0..w {
    var sum = 0
    for j in 0..k { sum += a[y, j] * b[j, x] }
    product[y, x] = sum
}
parallel y in 1..h - 1, x in 1..w - 1 {
    var sum = 0
    for dy in -1..=1 {
        for dx in -1..=1 { sum += a[clamp(y + dy, 0, h - 1), clamp(x + dx, 0, k - 1)] }
    }
    inner[y, x] = sum
}
parallel i in 0..n {
    var sum = 0.0
    for j in 0..n {
        if j == skipped { continue }
        sum += v[j] - v[i]
    }
    spread[i] = sum
}
