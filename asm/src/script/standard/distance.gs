# Signed distances to shapes around the origin, negative inside them, and ways to join shapes.

# How far off a shape is, and what it is made of.
struct Shape { distance: f32, material: i32 }

fn sphere(p: vec3, radius: f32) -> f32 { return length(p) - radius }

# It reaches `half` each way, and its edges are rounded with `radius`.
fn box(p: vec3, half: vec3, radius: f32) -> f32 {
    let q = abs(p) - half + radius
    let outermost = max(q.x, q.y, q.z)
    return where(outermost > 0, length(max(q, 0)), outermost) - radius
}

# A ring around the z axis.
fn torus(p: vec3, radius: f32, thickness: f32) -> f32 {
    return length(vec2(length(p.xy) - radius, p.z)) - thickness
}

# The union of two shapes, with a fillet wherever they are within `reach` of each other.
fn blend(a: f32, b: f32, reach: f32) -> f32 {
    return min(a, b) - max(reach - abs(a - b), 0) ** 2 / (4 * max(reach, 1e-30))
}

# `shape`, or else the one at `distance` if that is nearer.
fn nearer(shape: Shape, distance: f32, material: i32) -> Shape {
    if distance < shape.distance { return Shape(distance = distance, material = material) }
    return shape
}

# `p`, turned about the y axis.
fn turn(p: vec3, angle: f32) -> vec3 {
    return vec3(cos(angle) * p.x + sin(angle) * p.z, p.y, cos(angle) * p.z - sin(angle) * p.x)
}
