# However a NaN was made, `to_bits` and `copysign` see one positive quiet NaN.
in x: f32[n]            # given: x = [-1]
out constant: u32       # expect: constant = 0x7fc00000
out top: u32            # expect: top = 0x7fc00000
out single: u32[n, 4]   # expect: single = full(0x7fc00000, 1, 4)
out double: u64[n, 2]   # expect: double = full(0x7ff8000000000000, 1, 2)
out signs: f32[n, 2]    # expect: signs = [[2, 2]]

constant = to_bits(sqrt(-1.0))
top = to_bits(sqrt(x[0]))
parallel i in 0..n {
    single[i, 0] = to_bits(sqrt(x[i]))
    single[i, 1] = to_bits(-sqrt(x[i]))
    single[i, 2] = to_bits(x[i] * inf + inf)
    single[i, 3] = to_bits(f32_from_bits(to_bits(x[i]) | 0x7f800001))
    double[i, 0] = to_bits(sqrt(f64(x[i])))
    double[i, 1] = to_bits(f64(-sqrt(x[i])))
    signs[i, 0] = copysign(-2.0, sqrt(x[i]))
    signs[i, 1] = copysign(-2.0, -sqrt(x[i]))
}
