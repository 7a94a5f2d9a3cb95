# One function, called from top-level code, a function and a stage.
const BASE = 10
struct Pair { whole: i64, part: vec2 }
fn twice(v: i32) -> i32 { return 2 * v }

# body[formula]: f = twice(v)^2 + BASE
# body[block]: f = { v += 1; return (v ^ 3) + BASE }
# body[constant]: f = 7
# body[itself]: f = v
extern fn f(v: i32) -> i32
# body: split = Pair(whole = p.whole << 32, part = vec2(p.part.y, w2) * scale)
extern fn split(p: Pair, w: vec3, scale: f32) -> Pair

fn again(v: i32) -> i32 { return f(f(v)) }

# expect[formula]: y = [10, 14, 26, 410]
# expect[block]: y = [12, 11, 10, 24]
# expect[constant]: y = [7, 7, 7, 7]
# expect[itself]: y = [0, 1, 2, 0]
out y: i32[4]
out p: Pair[2]      # expect: p.whole = [0, 4294967296]
                    # expect: p.part = [[4, 10], [4, 10]]
y[3] = again(0)
parallel i in 0..3 { y[i] = f(i) }
parallel i in 0..2 { p[i] = split(Pair(whole = i, part = vec2(1, 2)), vec3(3, 4, 5), 2) }
