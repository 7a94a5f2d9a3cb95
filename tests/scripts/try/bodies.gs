in x: f32[n, 2]         # given: x = [[1, 2], [3, 0]]
# body: model = x0 + x1
# body: model = x[i32(x0)]
# body: model = { var s = x[1]; while s < 2 { s *= 2 }; return s }
# body: model = { assert(x[0] > 2); return 7 }
extern fn model[m](x: f32[2]) -> f32
# body: plain = x0 * 2
extern fn plain[_](x: f32[2]) -> f32

out y: f32[m + 1, n]    # expect: y = [[3, 3], [2, nan], [2, nan], [nan, 7], [nan, nan]]
out z: f32[2, n]        # expect: z = [[2, 6], [-1, -1]]
parallel k in 0..=m, i in 0..n { y[k, i] = try(fuel = 50) model[k](x[i]) else nan }
parallel k in 0..2, i in 0..n { z[k, i] = try(fuel = 0) plain[k](x[i]) else -1 }
