# Correct stages, none of which draws an error or a warning.
struct Body { at: f32, speed: f32 }
in order: i32[n]        # given: order = [2, 0, 1, 3]
param off = 4
param w = 2
param h = 2
out a: i32[n, 2]        # expect: a = [[1, 1], [2, 2], [0, 0], [3, 3]]
out b: i32[2 * n]       # expect: b = [0, 0, 1, 2, 2, 4, 3, 6]
out c: i32[2]           # expect: c = [10, 2]
out seen: bool[n]       # expect: seen = [true, true, false, false]
out bodies: Body[n]     # expect: bodies.speed = [6, 2, -2, -6]

parallel i in 0..n { a[order[i], 0] = i }
parallel i in 0..n { a[i, 1] = a[i, 0] }
parallel i in 0..n { b[2 * i] = i; b[2 * i + 1] = b[2 * i] * 2 }
parallel i in 0..1 { c[0] = 5 }
parallel i in 0..n { if i == 0 { c[0] = c[0] * 2 } }
parallel i in 0..n { if order[i] == 1 { c[1] = i } }
parallel i in 0..n { seen[order[i] // 2] = true }
parallel i in 0..n { if not seen[order[i] % 2] { seen[order[i] % 2] = true } }
parallel i in 0..n, j in 0..n { bodies[i].at = i }
parallel i in 0..n {
    var own = bodies[i]
    for j in 0..n { let other = bodies[j]; own.speed += other.at - own.at }
    bodies[i] = own
}

# Trees.
out tree: i32[2 * n]    # expect: tree = [0, 6, 1, 5, 0, 1, 2, 3]
out sum: i32[n]         # expect: sum[0] = 6
out pairs: i32[n]       # expect: pairs[0] = 6
parallel i in 0..n { tree[n + i] = i; sum[i] = i; pairs[i] = i }
var half = n // 2
while half > 0 {
    parallel i in half..2 * half { tree[i] = tree[2 * i] + tree[2 * i + 1] }
    parallel i in 0..half { sum[i] += sum[i + half] }
    half //= 2
}
var gap = 1
while gap < n {
    parallel i in 0..n { if i % (2 * gap) == 0 { pairs[i] += pairs[i + gap] } }
    gap *= 2
}

# Each of these doubles every element once.
out v: i32[2 * n]       # expect: v = full(262144, 8)
fn at(y: i32, x: i32) -> i32 { return y * w + x }
fn double(j: i32) { v[j] *= 2 }
parallel i in 0..n { v[i] = 1 }
parallel i in 0..n { v[i + off] = v[i] }
parallel i in 0..n { v[i + off] = v[i + off] * 2; v[n - 1 - i] *= 2 }
parallel y in 0..n, x in 0..w { v[y * w + x] = v[y * w + x] * 2 }
parallel y in 0..n, x in 0..w { double(at(y, x)) }
parallel z in 0..2, y in 0..h, x in 0..w { v[(z * h + y) * w + x] *= 2 }
parallel i in 0..2 { for j in 0..4 { v[i * 4 + j] *= 2 } }
parallel i in 0..n { for j in 0..2 { v[j * n + i] *= 2 } }
parallel i in 0..n { for j in i * w..min((i + 1) * w, 2 * n) { v[j] *= 2 } }
parallel i in 0..w { var j = i; while j < 2 * n { v[j] *= 2; j += w } }
parallel i in 0..n { var p = i * w; for j in 0..w { v[p] *= 2; p += 1 } }
parallel i in 0..2 * n { v[(i + off) % (2 * n)] *= 2 }
parallel i in 0..2 * n { v[i ^ off] *= 2 }
parallel i in 0..n { let j = i // w * 2 * w + i % w; v[j] *= 2; v[j + w] *= 2 }
parallel i in 0..n {
    let j = (i >> h) << (h + 1) | i & (1 << h) - 1
    v[j] *= 2
    v[j + (1 << h)] *= 2
}
parallel y in 0..n, x in 0..4 { if x < w { v[y * w + x] *= 2 } }
parallel t in 0..3 { for j in t * 2 * n // 3..(t + 1) * 2 * n // 3 { v[j] *= 2 } }
parallel y in 0..n, x in 0..w // 2 { v[y * w + x] *= 2; v[y * w + w - 1 - x] *= 2 }
parallel i in 0..n { let j = 2 * i - (i & w - 1); v[j] *= 2; v[j + w] *= 2 }
parallel i in 0..2 * n { if i & w == 0 { v[i] *= 2; v[i | w] *= 2 } }

# Exchanges, and sweeps over one colour at a time.
out r: i32[n]           # expect: r = [0, 1, 2, 3]
out g: i32[n, n]        # expect: g[1] = [4, 3, 5, 1]
parallel i in 0..n { r[i] = i }
parallel i in 0..n // 2 { let t = r[i]; r[i] = r[n - 1 - i]; r[n - 1 - i] = t }
for iteration in 0..n {
    parallel i in 0..(n - iteration % 2) // 2 {
        let j = 2 * i + iteration % 2
        if r[j] > r[j + 1] { let t = r[j]; r[j] = r[j + 1]; r[j + 1] = t }
    }
}
parallel i in 0..n { let j = i ^ w; if j > i and r[i] > r[j] { let t = r[i]; r[i] = r[j]; r[j] = t } }
parallel i in 0..n, j in 0..n { g[i, j] = i * i + j - 2 * i * j % 3 }
parallel i in 0..n, j in 0..n { if i < j { let t = g[i, j]; g[i, j] = g[j, i]; g[j, i] = t } }
parallel i in 0..n { for j in 1..n { g[i, j] += g[i, j - 1] } }
parallel i in 0..n, j in 0..n { g[i, j] = 1 + 3 * i32(j == 0) }
for colour in 0..2 {
    parallel y in 1..n - 1, x in 1..n - 1 {
        if (x + y) % 2 != colour { continue }
        g[y, x] = g[y - 1, x] + g[y + 1, x] + g[y, x + 1]
    }
}
