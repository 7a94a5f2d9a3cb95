# Signed products and powers of `let`s that hold constants are checked as those of constants are.
out t: i32
out wide: i64
let N = 100000
let twice = N + N
let alias = twice
t = N * N               # error: `N * N` is beyond the range of `i32`, and gives 1410065408
t = alias * 20000       # error: beyond the range of `i32`
t = N ** 2              # error: beyond the range of `i32`
wide = i64(N) * N
t = (N * N + 1) & 0xFFFF
t = i32(u32(N) * u32(N))
