# Atomic `min=` and `max=` order -0 below 0 and pass NaN on. These sums are exact in any order.
in x: f32[n]            # given: x = [0, -0, -3, -2, 1, nan, 2, 5]
out least: f32[4]       # expect: least = [-0, -3, nan, 0]
inout most: f64[4]      # given: most = [-0, -inf, 0, 0]
                        # expect: most = [0, -2, nan, 5]
out single: f32[2]      # expect: single = [125, 125]
out double: f64[2]      # expect: double = [-62250, -62500]

parallel i in 0..n { least[i // 2] min= x[i]; most[i // 2] max= f64(x[i]) }
parallel i in 0..500 {
    single[i % 2] += 0.5
    double[i % 2] -= f64(i)
}
