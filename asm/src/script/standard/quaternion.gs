# Rotations as unit quaternions. One is a `vec4` whose `w` is the real part.

# A turn by `angle` about `axis`, anticlockwise as seen from the axis's tip.
fn quaternion(axis: vec3, angle: f32) -> vec4 {
    return vec4(normalize(axis) * sin(angle / 2), cos(angle / 2))
}

# The turn by `b`, and then by `a`.
fn quaternion_product(a: vec4, b: vec4) -> vec4 {
    return vec4(a.w * b.xyz + b.w * a.xyz + cross(a.xyz, b.xyz), a.w * b.w - dot(a.xyz, b.xyz))
}

fn quaternion_inverse(q: vec4) -> vec4 { return vec4(-q.xyz, q.w) }

fn rotate(q: vec4, v: vec3) -> vec3 {
    let twice = 2 * cross(q.xyz, v)
    return v + q.w * twice + cross(q.xyz, twice)
}

fn rotation_matrix(q: vec4) -> mat3 {
    let skew = mat3(0, -q.z, q.y, q.z, 0, -q.x, -q.y, q.x, 0)
    return mat3(1 - 2 * dot(q.xyz, q.xyz)) + 2 * (outer(q.xyz, q.xyz) + q.w * skew)
}

# The turn a share `t` of the way from `a` to `b`, at a steady rate and by the shorter arc.
fn slerp(a: vec4, b: vec4, t: f32) -> vec4 {
    let near = where(dot(a, b) < 0, -b, b)
    let angle = 2 * atan2(length(a - near), length(a + near))
    if angle < 1e-4 { return normalize(mix(a, near, t)) }
    return (sin((1 - t) * angle) * a + sin(t * angle) * near) / sin(angle)
}
