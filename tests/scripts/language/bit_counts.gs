# A count of bits takes its type from the context, as a literal does.
in x: u32[n]        # given: x = [0, 1, 0xFFFFFFFF]
param wide: u64 = 0xF0
out signed: i32[n]  # expect: signed = [-1, 0, 31]
out same: u32[n]    # expect: same = [0, 1, 32]
out total: i32      # expect: total = 45

parallel i in 0..n {
    signed[i] = 31 - clz(x[i])
    let count = popcount(x[i])
    same[i] = count
    total += popcount(x[i]) + ctz(wide)
}
