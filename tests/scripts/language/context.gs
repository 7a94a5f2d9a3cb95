# Literals, constants, `i / n` and `i * 0.5` take their type from what is around them.
param i = 1
param n = 3
param big = 16777217
param wide: f64 = 1.0
const TENTH = 0.1
const HUGE = 1 << 40
const SINGLE: f32 = 0.1
out d: f64[11]
# expect: d = [0.1, 0.1, 0.10000000149011612, 0.3333333333333333, 0.3333333333333333,
#     0.3333333432674408, 8388608.5, 1.4142135623730951, 0.1, 3.141592653589793, 0.30000000000000004]
out w: i64[7]
# expect: w = [1099511627776, 2147483648, -2147483648, 3000000000, 1000000000000000, 205891132094649, 5000000000]
out s: f32[4]       # expect: s = [1e10, 4294967296, 18446744073709551616, 0.125]
out u: u32[3]       # expect: u = [4294967295, 4294967292, 2147483648]

d[0] = f64(0.1)
d[1] = TENTH * wide
d[2] = f64(SINGLE)
d[3] = i / n
d[4] = (i / n) * wide
let third = i / n
d[5] = f64(third)
d[6] = big * 0.5
d[7] = sqrt(i + 1) * wide
d[8] = if i > 0 { TENTH } else { i / n }
d[9] = pi
d[10] = TENTH * 3

w[0] = HUGE
w[1] = 2147483647 + 1
let wrapped = i32(2147483647 + 1)
w[2] = wrapped
w[3] = i * 3000000000
w[4] = i64(1e15)
w[5] = 3 ** (10 * n)
w[6] = where(i > 0, 5000000000, 0)

s[0] = 10 ** 10
s[1] = 2 ** 32
s[2] = 1 << 64
s[3] = 1 / (1 << n)

u[0] = u32(-1)
u[1] = ~3
u[2] = 1 << 30 + i
