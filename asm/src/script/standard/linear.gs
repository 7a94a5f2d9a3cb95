# Decompositions of small matrices, and a solver.

# `m` is `rotation @ stretch`, and `stretch` is symmetric.
struct Polar2 { rotation: mat2, stretch: mat2 }
struct Polar3 { rotation: mat3, stretch: mat3 }

# `m` is `u @ mat2(sigma) @ transpose(v)`. `u` and `v` are rotations, and `sigma` falls in size. Its
# last component has the sign of the determinant, so an element that is turned inside out shows.
struct Svd2 { u: mat2, sigma: vec2, v: mat2 }
struct Svd3 { u: mat3, sigma: vec3, v: mat3 }

# The rotation that takes the x axis towards `d`.
fn _towards(d: vec2) -> mat2 {
    # A subnormal length has too few digits to divide by, so `d` is scaled first.
    let scale = max(abs(d.x), abs(d.y))
    let unit = where(scale == 0, vec2(1, 0), normalize(d / scale))
    return mat2(unit.x, -unit.y, unit.y, unit.x)
}

# The eigenvectors of `mat2(a, b, b, c)` as columns, that of the greater eigenvalue first.
fn _eigenvectors(a: f32, b: f32, c: f32) -> mat2 {
    let gap = (a - c) / 2
    let radius = hypot(gap, b)
    # Of the two forms of that vector, this takes the one that does not cancel.
    return _towards(where(gap >= 0, vec2(radius + gap, b), vec2(b, radius - gap)))
}

fn polar2(m: mat2) -> Polar2 {
    let rotation = _towards(vec2(trace(m), m[1, 0] - m[0, 1]))
    return Polar2(rotation = rotation, stretch = transpose(rotation) @ m)
}

# Singular vectors have no derivative where two singular values are equal, and rounding swamps it where
# they are this near, as a share of the largest. There it is made NaN. The values still have theirs.
const _TIE = 1e-4

fn svd2(m: mat2) -> Svd2 {
    let polar = polar2(m)
    let v = _eigenvectors(polar.stretch[0, 0], polar.stretch[0, 1], polar.stretch[1, 1])
    let scales = transpose(v) @ polar.stretch @ v
    var svd = Svd2(u = polar.rotation @ v, sigma = vec2(scales[0, 0], scales[1, 1]), v = v)
    # Rounding can leave equal values out of order.
    let sigma = vec2(svd.sigma.x, clamp(svd.sigma.y, -svd.sigma.x, svd.sigma.x))

    let is_tie = svd.sigma.x - abs(svd.sigma.y) <= _TIE * svd.sigma.x
    let undefined = outer(vec2(nan), vec2(dot(m @ vec2(1), vec2(1))))
    svd.u = straight_through(svd.u, where(is_tie, undefined, svd.u))
    svd.v = straight_through(svd.v, where(is_tie, undefined, svd.v))
    let change = transpose(svd.u) @ (m - stop_gradient(m)) @ svd.v
    svd.sigma = straight_through(sigma, where(is_tie, vec2(change[0, 0], change[1, 1]), svd.sigma))
    return svd
}

fn _rotate(inout a: vec3, inout b: vec3, by: mat2) {
    let first = by[0, 0] * a + by[1, 0] * b
    b = by[0, 1] * a + by[1, 1] * b
    a = first
}

# Turns `a` and `b` until they are orthogonal, with `a` the longer, and turns `p` and `q` as far.
fn _orthogonalise(inout a: vec3, inout b: vec3, inout p: vec3, inout q: vec3) {
    let by = _eigenvectors(dot(a, a), dot(a, b), dot(b, b))
    _rotate(a, b, by)
    _rotate(p, q, by)
}

# The rows of `b` and `v` are the columns of `m @ v`, and of `v`.
fn _sweep(inout b: mat3, inout v: mat3) {
    _orthogonalise(b[0], b[1], v[0], v[1])
    _orthogonalise(b[0], b[2], v[0], v[2])
    _orthogonalise(b[1], b[2], v[1], v[2])
}

# Once the rows of `b` are orthogonal.
fn _decomposition(b: mat3, v: mat3, scale: f32) -> Svd3 {
    # Where `m` is singular, any direction at right angles to those before will do.
    let first = where(length(b[0]) == 0, vec3(1, 0, 0), normalize(b[0]))
    let normal = cross(first, b[1])
    let other = cross(first, where(abs(first.x) < 0.5, vec3(1, 0, 0), vec3(0, 1, 0)))
    let second = normalize(cross(where(length(normal) < 1e-12, other, normal), first))
    let u = mat3(first, second, cross(first, second))
    let sigma = scale * vec3(dot(u[0], b[0]), dot(u[1], b[1]), dot(u[2], b[2]))
    return Svd3(u = transpose(u), sigma = sigma, v = transpose(v))
}

# By one-sided Jacobi rotations (Hestenes, 1958), which keep small singular values accurate.
fn svd3(m: mat3) -> Svd3 {
    let fixed = stop_gradient(m)
    let sizes = max(abs(fixed[0]), abs(fixed[1]), abs(fixed[2]))
    let scale = max(sizes.x, sizes.y, sizes.z, 1e-37)
    var b = transpose(fixed) / scale
    var v = mat3(1)
    for _ in 0..5 { _sweep(b, v) }
    var svd = _decomposition(b, v, scale)

    # The first rotations may turn wildly with `m`. Two sweeps from the answer are smooth, and have its
    # first three derivatives.
    b = v @ (transpose(m) / scale)
    _sweep(b, v)
    _sweep(b, v)
    let smooth = _decomposition(b, v, scale)
    # Rounding can leave equal or negligible values out of order.
    let middle = min(abs(svd.sigma.y), svd.sigma.x)
    let sigma = vec3(svd.sigma.x, middle, clamp(svd.sigma.z, -middle, middle))
    let is_tie = min(sigma.x - sigma.y, sigma.y - abs(sigma.z)) <= _TIE * sigma.x
    let undefined = outer(vec3(nan), vec3(dot(m @ vec3(1), vec3(1))))
    svd.u = straight_through(svd.u, where(is_tie, undefined, smooth.u))
    svd.v = straight_through(svd.v, where(is_tie, undefined, smooth.v))
    let change = transpose(svd.u) @ (m - fixed) @ svd.v
    svd.sigma = straight_through(sigma, where(is_tie, vec3(change[0, 0], change[1, 1], change[2, 2]), smooth.sigma))
    return svd
}

# A step of Newton's method towards the `rotation` of `m`.
fn _refine(rotation: mat3, m: mat3) -> mat3 {
    let s = transpose(rotation) @ m / stop_gradient(trace(transpose(rotation) @ m))
    let twist = vec3(s[2, 1] - s[1, 2], s[0, 2] - s[2, 0], s[1, 0] - s[0, 1])
    let w = inverse(mat3(2 * trace(s)) - s - transpose(s)) @ twist
    # Cayley's transform, which gives an exact rotation.
    let skew = mat3(0, -w.z, w.y, w.z, 0, -w.x, -w.y, w.x, 0)
    return rotation @ (mat3(1) + (skew + skew @ skew) * (2 / (1 + dot(w, w))))
}

fn polar3(m: mat3) -> Polar3 {
    let svd = svd3(m)
    let back = transpose(svd.v)
    let rotation = svd.u @ back
    # This is smooth at a tie too. Two steps from the answer have its first three derivatives.
    let smooth = _refine(_refine(stop_gradient(rotation), m), m)
    let stretch = straight_through(svd.v @ mat3(svd.sigma) @ back, transpose(smooth) @ m)
    return Polar3(rotation = straight_through(rotation, smooth), stretch = stretch)
}

# Replaces `b` by the `x` of `a x = b`, by Gaussian elimination with partial pivoting. It overwrites
# `a`, and gives `false` if a pivot is 0 or NaN.
fn solve(a: f32[n, n], b: f32[n]) -> bool {
    for k in 0..n {
        var pivot = k
        for i in k + 1..n { if abs(a[i, k]) > abs(a[pivot, k]) { pivot = i } }
        if not abs(a[pivot, k]) > 0 { return false }
        for j in k..n { let kept = a[k, j]; a[k, j] = a[pivot, j]; a[pivot, j] = kept }
        let kept = b[k]; b[k] = b[pivot]; b[pivot] = kept
        for i in k + 1..n {
            let factor = a[i, k] / a[k, k]
            for j in k + 1..n { a[i, j] -= factor * a[k, j] }
            b[i] -= factor * b[k]
        }
    }
    for k in n - 1..=0 by -1 {
        for j in k + 1..n { b[k] -= a[k, j] * b[j] }
        b[k] /= a[k, k]
    }
    return true
}
