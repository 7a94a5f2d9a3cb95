# Compiled code takes a whole tile in the hope that no operand is extreme, and starts again if one
# is. Here that is at item 300, after a write that may be repeated and before one that may not.
in at: f32[n]           # given: at = range(700)
inout twice: f32[n]     # given: twice = full(3, 700)
                        # expect: sum(twice) = 4200
out roots: f32[n]       # expect: roots[300] = 0
                        # expect: roots[400] = 10
out inverses: f32[n]    # expect: inverses[300] = inf
                        # expect: inverses[296] = -0.25
out logs: f32[n]        # expect: logs[300] = -inf
                        # expect: logs[332] = 5
out powers: f64[n]      # expect: powers[300] = 5e-324
                        # expect: powers[301] = 1
out late: f32[n]        # expect: late[300] = inf
                        # expect: late[303] = 2
out cosines: f32        # expect: cosines = 699.5 within 0.5
out count: f32          # expect: count = 700

parallel i in 0..n {
    let x = at[i] - 300
    roots[i] = sqrt(abs(x))
    inverses[i] = 1 / x
    twice[i] *= 2
    late[i] = twice[i] / x
}
parallel i in 0..n {
    let x = at[i] - 300
    logs[i] = log2(abs(x))
    powers[i] = exp2(f64(where(x == 0, -1074.0, 0.0)))
    cosines += abs(cos(where(x == 0, 1e30, 0.0)))
    count += exp(where(x == 0, -200.0, 0.0)) + f32(x == 0)
}
