in x: f32[n]
out total: f32
out y: f32[n]
var last = 0
var sum = 0.0
parallel i in 0..n {
    last = i            # error: all the items share `last`
    total *= 2          # error: all the items share `total`
    sum += x[i]
    y[i] = sum          # error: `sum` cannot be read
}
