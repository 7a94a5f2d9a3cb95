# A literal takes its type from the context, so it cannot narrow a shift.
in k: i32[n]            # given: k = [32, 0, 63, 64, -1]
out constant: i64       # expect: constant = 4294967296
out top: i64            # expect: top = 4294967296
out each: i64[n]        # expect: each = [4294967296, 1, -9223372036854775808, 0, 0]
out right: i64[n]       # expect: right = [-256, -1099511627776, -1, -1, -1]

let c: i64 = 1 << 32
constant = c
let t: i64 = 1 << k[0]
top = t
parallel i in 0..n {
    let v: i64 = 1 << k[i]
    each[i] = v
    right[i] = -1099511627776 >> k[i]
}
