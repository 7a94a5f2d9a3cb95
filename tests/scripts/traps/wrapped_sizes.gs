# A size whose arithmetic overflows is refused. It never wraps to a smaller one.
param a = 2             # given[product]: a = 65536
param b = 2             # given[power]: b = 65536
param c = 2             # given[shift]: c = 32
param d = 2             # given[checked]: d = 65536
param e: i64 = 2        # given[cast]: e = 4294967298
param f = 2             # given[unchosen]: f = 65536
in x: f32[d * d - 2]    # trap[checked]: working out a size of `x` overflows `i32`
                        # given: x = [1, 2]
out t: u8[a * a + 3]    # trap[product]: working out a size of `t` overflows `i32`
                        # expect[fine]: t = zeros(7)
var u: u8[b ** 2 // 2]  # trap[power]: working out a size of `u` overflows `i32`
var v: u8[2, 1 << c]    # trap[shift]: working out a size of `v` overflows `i32`
var w: u8[i32(e)]       # trap[cast]: working out a size of `w` overflows `i32`
out z: u8[where(f < 100, f * f, 1)]     # expect[unchosen]: z = [0]
