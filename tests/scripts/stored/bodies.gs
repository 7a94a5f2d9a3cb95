# Release 0.1 made bodies.gvm of this. Bodies are compiled against the declarations that it holds,
# and take their arguments in each of the ways that it states.
use "lib/tools.gs"
in points: f32[n, 2]        # given: points = [[1, 2], [3, 4]]
in weights: f32[d]          # given: weights = [10, 20, 30]
param gain = 2.0
const TABLE = [0.25, 0.75]
fn gained(x: f32) -> f32 { return gain * x }

# body: model = gained(x0) + x1^2 + TABLE[1]
# body: model = total(w) * HALF + prime(3)
extern fn model[m](x: f32[2], w: f32[_]) -> f32
# body: step = { mine[1] += 5; all[0] += 1; own[0] = bounce(own[0]); return skip(r, 1) }
extern fn step(r: Rng, mine: u8[_], all: i32[1], own: Ball[1]) -> u32

out y: f32[m, n]            # expect: y = [[6.75, 22.75], [37, 37]]
out bytes: u8[n, 2]         # expect: bytes = [[0, 5], [0, 5]]
out count: i32[1]           # expect: count = [2]
out balls: Ball[n]          # expect: balls.at = [[0, 1], [1, 1]]
                            # expect: balls.bounces = [4, 4]

parallel k in 0..m, i in 0..n { y[k, i] = model[k](points[i], weights) }
parallel i in 0..n {
    var r = rng(7, i)
    var twin = rng(7, i)
    var own = [Ball(at = vec2(i, -1), bounces = 3)]
    assert(step(r, bytes[i], count, own) == skip(twin, 1) and r.bits() == twin.bits())
    balls[i] = own[0]
}
