# Half of the least normal float is not zero, wherever it is computed or summed.
in x: f32[n]            # given: x = [1.17549435e-38, 1.17549435e-38]
in bin: i32[n]          # given: bin = [0, 0]
out constant: u32       # expect: constant = 0x00400000
out top: f32            # expect: top = 5.877472e-39
out each: f32[n, 2]     # expect: each = full(5.877472e-39, 2, 2)
out positive: bool[n]   # expect: positive = [true, true]
out total: f32          # expect: total = 5.877472e-39
out atomic: f32[2]      # expect: atomic = [5.877472e-39, 0]

constant = to_bits(f32(1.17549435e-38) / f32(2))
top = x[0] / 2
parallel i in 0..n {
    each[i, 0] = x[i] / 2
    each[i, 1] = x[i] * 0.5
    positive[i] = x[i] * 0.5 > 0
    total += x[i] / 4
    atomic[bin[i]] += x[i] / 4
}
