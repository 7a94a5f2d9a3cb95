in a: f32[m, inner]         # given: a = range(3, 19)
in b: f32[inner, n]         # given: b = range(19, 35)
out c: f32[m, n]            # expect: c[0, 0] = 73815
                            # expect: c[2, 34] = 331607
parallel i in 0..m, j in 0..n, k in 0..inner { c[i, j] += a[i, k] * b[k, j] }
