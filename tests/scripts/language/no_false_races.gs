# None of these draws a warning.
in order: i32[n]        # given: order = [2, 0, 1]
out a: i32[n, 2]        # expect: a = [[1, 1], [2, 2], [0, 0]]
out b: i32[2 * n]       # expect: b = [0, 0, 1, 2, 2, 4]
out c: i32[1]           # expect: c = [5]
parallel i in 0..n { a[order[i], 0] = i }
parallel i in 0..n { a[i, 1] = a[i, 0] }
parallel i in 0..n { b[2 * i] = i; b[2 * i + 1] = b[2 * i] * 2 }
parallel i in 0..1 { c[0] = 5 }
