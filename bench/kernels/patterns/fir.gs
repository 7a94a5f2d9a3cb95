# A filter with a finite impulse response.
in signal: f32[n]
in taps: f32[m]
out y: f32[n - m + 1]

parallel i in 0..n - m + 1 {
    var sum = 0.0
    for k in 0..m { sum += taps[k] * signal[i + k] }
    y[i] = sum
}
