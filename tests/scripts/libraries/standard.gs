use "std/colour"
use "std/linear"
use "std/quaternion"

# The singular values, the solution and the turned vector are NumPy's and SciPy's.
out sigma: vec3         # expect: sigma = [17.412505, 0.8751614, -0.19686652] within 1e-5
out x: f32[3]           # expect: x = [2, 3, -1] within 1e-5
out turned: vec3        # expect: turned = [3, 1, 2] within 1e-5
sigma = svd3(mat3(1, 2, 3, 4, 5, 6, 7, 8, 10)).sigma
var a: f32[3, 3] = [[2, 1, -1], [-3, -1, 2], [-2, 1, 2]]
x[0] = 8; x[1] = -11; x[2] = -3
assert(solve(a, x))
let third = quaternion(vec3(1), 2 * pi / 3)
turned = rotate(third, vec3(1, 2, 3))

fn size(m: mat3) -> f32 { return length(abs(m[0]) + abs(m[1]) + abs(m[2])) }
fn is_rotation(m: mat3) -> bool { return size(m @ transpose(m) - mat3(1)) < 1e-5 and determinant(m) > 0 }
fn draw(r: Rng) -> vec3 { return vec3(r.uniform(), r.uniform(), r.uniform()) - 0.5 }

assert(size(rotation_matrix(third) - mat3(0, 0, 1, 1, 0, 0, 0, 1, 0)) < 1e-5)
let half = slerp(vec4(0, 0, 0, 1), -third, 0.5)
assert(length(quaternion_product(half, quaternion_product(half, quaternion_inverse(third))).xyz) < 1e-6)

# Matrices of every rank, tiny and huge.
parallel i in 0..24 {
    var r = rng(1, i)
    var m = mat3(0)
    for _ in 0..i % 4 { m += outer(draw(r), draw(r)) }
    let scale = 10.0 ** (15 * (i % 3 - 1))
    let svd = svd3(m * scale)
    assert(size(svd.u @ mat3(svd.sigma / scale) @ transpose(svd.v) - m) < 2e-6)
    assert(is_rotation(svd.u) and is_rotation(svd.v))
    assert(svd.sigma.x >= svd.sigma.y and svd.sigma.y >= abs(svd.sigma.z))
    let polar = polar3(m)
    assert(is_rotation(polar.rotation) and size(polar.rotation @ polar.stretch - m) < 2e-6)

    let small = mat2(m[0].xy, m[1].xy)
    let flat = svd2(small)
    let error = flat.u @ mat2(flat.sigma) @ transpose(flat.v) - small
    assert(length(error[0]) + length(error[1]) < 1e-6 and flat.sigma.x >= abs(flat.sigma.y))
}

let tied = svd3(mat3(0, 0, 0, 0, 1, 1, 0, 1, -1)).sigma
assert(tied.x >= tied.y and length(tied - vec3(sqrt(2.0), sqrt(2.0), 0)) < 1e-6)
let tiny = 1e-45
assert(length(svd2(mat2(1, tiny, tiny, 1)).sigma - vec2(1, 1)) < 1e-6)
assert(is_rotation(polar3(mat3(1, tiny, 0, 0, 1, 0, 0, 0, 1)).rotation))
let stops = [vec3(1, 2, 3)]
assert(all(gradient(stops, 0.5) == stops[0]))
