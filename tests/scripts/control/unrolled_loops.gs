# Compiled loops run eight, four or one iteration at a time. Each item here needs another mix.
in a: i32[n]            # given: a = range(24)
in v: vec4[m]           # given: v = range(24, 4)
param top = 2147483647
out sums: i32[n]        # expect: sums[23] = 253
out shifted: i32[n]     # expect: shifted[23] = -1
out last: u32[n]        # expect: last[12] = 13
out dots: f32[m]        # expect: dots[9] = 318

parallel i in 0..n {
    for j in 0..i { sums[i] += a[j] }
    var change = 0
    for j in 1..n - 1 { change = 3 * change + a[j - 1] - 2 * a[j] + a[j + 1] }
    shifted[i] = change - 1
    # The counter must not wrap.
    var iterations = u32(0)
    for j in top - i..=top { iterations += u32(j > 0) }
    last[i] = iterations
}
parallel i in 0..m {
    var sum = 0.0
    for j in 0..m { sum += where(j < i, v[j].x + v[j].w, 0.0) + (v[j].z - v[j].y - 1) }
    dots[i] = sum + 3
}
