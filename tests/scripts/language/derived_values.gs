in x: f32[n]        # given: x = [1, 2, 3, 4, 5]
param width = 2
let dx = 1 / width
let groups = (n + width - 1) // width
let corner = vec2(dx, groups)

fn scaled(v: f32) -> f32 { return v * corner.x }

# Each set of arguments gets scratch arrays of its own, which start at zero in every call.
fn sums(a: f32[len], totals: f32[count]) {
    let padded = count * width
    var copy: f32[padded]
    parallel i in 0..len { copy[i] += scaled(a[i]) }
    parallel g in 0..count, j in 0..width { totals[g] += copy[g * width + j] }
}
fn twice(a: f32[len], totals: f32[_]) {
    var middle: f32[(len + width - 1) // width]
    sums(a, middle)
    sums(middle, totals)
}

out y: f32[groups]              # expect: y = [3, 7, 5]
out z: f32[(groups + 1) // 2]   # expect: z = [2.5, 1.25]
for _ in 0..2 { sums(x, y) }
twice(x, z)

fn weight(v: f32, k: i32) -> f32 {
    let w = [scaled(v), v * v]
    return w[k]
}
let ends = [x[0], x[n - 1]]
out picked: f32[2]              # expect: picked = [0.5, 25]
parallel i in 0..2 { picked[i] = weight(ends[i], i) }

out last: f32                   # expect: last = 4
if width > 1 {
    let span = 2 * width + 1
    var counted: f32[span]
    parallel i in 0..span { counted[i] = i }
    last = counted[span - 1]
}
