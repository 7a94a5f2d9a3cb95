# Where a whole warp reads the same elements in a loop, compiled code stages them in shared memory.
# Here the first warp can, the second is not full, and in the last stage trip counts differ.
in a: i32[n]            # given: a = range(139)
in v: vec2[n]           # given: v = range(139, 2)
in d: f64[n]            # given: d = range(139)
out y: i32[35]          # expect: y[1] = 9452
out z: f64[32]          # expect: z[2] = 19176
out w: i32[32]          # expect: w[31] = 8515

parallel i in 0..35 {
    var sum = 0
    for k in 0..n { sum += a[k] * i + i32(v[k].x - v[k].y) }
    y[i] = sum
}
parallel i in 0..32 {
    var sum = f64(0)
    for k in 3..n { sum += d[k] * i }
    z[i] = sum
}
parallel i in 0..32 {
    var sum = 0
    for k in 0..min(100 + i, n) { sum += a[k] }
    w[i] = sum
}
