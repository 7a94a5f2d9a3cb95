# A short loop, which neighbours leave at unrelated times.
in start: f32[n]
in rate: f32[n]
out y: i32[n]

parallel i in 0..n {
    var v = start[i]
    var k = 0
    while v < 50 and k < 200 { v = v * 1.02 + rate[i] * v * 0.1; k += 1 }
    y[i] = k
}
