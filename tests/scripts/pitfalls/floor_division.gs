# `//` and `%` floor; they do not truncate.
in a: i32[n]                # given: a = [-7, 7, -7, 7, -2147483648]
in b: i32[n]                # given: b = [2, -2, -2, 2, -1]
out constant: i32[2]        # expect: constant = [-4, 1]
out top: i32[2]             # expect: top = [-4, 1]
out quotient: i32[n]        # expect: quotient = [-4, -4, 3, 3, -2147483648]
out remainder: i32[n]       # expect: remainder = [1, -1, -1, 1, 0]
out by_two: i32[n, 2]       # expect: by_two = [[-4, 1], [3, 1], [-4, 1], [3, 1], [-1073741824, 0]]
out wide: i64[n, 2]         # expect: wide = [[-4, 1], [-4, -1], [3, -1], [3, 1], [2147483648, 0]]
out real: f32[4, 2]         # expect: real = [[-4, 1], [-4, -1], [3, -1], [3, 1]]

constant[0] = -7 // 2
constant[1] = -7 % 2
top[0] = a[0] // b[0]
top[1] = a[0] % b[0]
parallel i in 0..n {
    quotient[i] = a[i] // b[i]
    remainder[i] = a[i] % b[i]
    by_two[i, 0] = a[i] // 2
    by_two[i, 1] = a[i] % 2
    wide[i, 0] = i64(a[i]) // b[i]
    wide[i, 1] = i64(a[i]) % b[i]
    if i < 4 {
        real[i, 0] = f32(a[i]) // f32(b[i])
        real[i, 1] = f32(a[i]) % f32(b[i])
    }
}
