# A product is rounded before it is added to, unless the script says `fma`.
in a: f32[n]            # given: a = [1.000244140625]
in b: f32[n]            # given: b = [1.00048828125]
in c: f64[n]            # given: c = [1.000000007450580596923828125]
in d: f64[n]            # given: d = [1.00000001490116119384765625]
out constant: f32       # expect: constant = 0
out top: f32            # expect: top = 0
out single: f32[n, 3]   # expect: single = [[0, 0, 5.9604645e-8]]
out double: f64[n, 2]   # expect: double = [[0, 5.551115123125783e-17]]
out total: f32          # expect: total = 0

constant = f32(1.000244140625) * f32(1.000244140625) - f32(1.00048828125)
top = a[0] * a[0] - b[0]
parallel i in 0..n {
    single[i, 0] = a[i] * a[i] - b[i]
    single[i, 1] = -b[i] + a[i] ** 2
    single[i, 2] = fma(a[i], a[i], -b[i])
    double[i, 0] = c[i] * c[i] - d[i]
    double[i, 1] = fma(c[i], c[i], -d[i])
    total -= b[i]
    total += a[i] * a[i]
}
