# Noise: smooth random functions of a point, which are the same on every run.

# Random bits for the cell of the unit grid that starts at `corner`.
fn _cell_bits(corner: vec3) -> u32 {
    var h = u32(i32(corner.x)) * 0x8DA6B343 + u32(i32(corner.y)) * 0xD8163841
    h += u32(i32(corner.z)) * 0xCB1AB31F
    h = (h ^ (h >> 16)) * 0x7FEB352D
    h = (h ^ (h >> 15)) * 0x846CA68B
    return h ^ (h >> 16)
}

# A random point of the unit cube for each cell.
fn scatter(corner: vec3) -> vec3 {
    let bits = _cell_bits(corner)
    return vec3(bits & 1023, (bits >> 10) & 1023, (bits >> 20) & 1023) / 1024
}

# Gradient noise, in -1..1. It is 0 at each point of the grid.
fn noise(p: vec3) -> f32 {
    let cell = floor(p)
    let f = p - cell
    let ease = f ** 3 * (f * (6 * f - 15) + 10)
    var sum = 0.0
    for k in 0..8 {
        let corner = vec3(k & 1, (k >> 1) & 1, k >> 2)
        let share = mix(1 - ease, ease, corner)
        sum += share.x * share.y * share.z * dot(scatter(cell + corner) - 0.5, f - corner)
    }
    return 4 / 3 * sum
}

# Octaves of noise, each twice as fine as the last and half as strong. In -1..1.
fn fbm(p: vec3, octaves: i32) -> f32 {
    var sum = 0.0
    var strength = 0.5
    for octave in 0..octaves {
        sum += strength * noise(p)
        p = 2.03 * p.yzx + 17
        strength /= 2
    }
    return sum
}

# As `cells`, among the cells that are within `reach` of that of `p` along each axis.
fn _nearest_two(p: vec3, reach: i32) -> vec2 {
    let side = 2 * reach + 1
    var nearest = vec2(inf)
    for k in 0..side * side * side {
        let cell = floor(p) + vec3(k % side, k // side % side, k // (side * side)) - reach
        let d = length(cell + scatter(cell) - p)
        nearest = vec2(min(nearest.x, d), clamp(d, nearest.x, nearest.y))
    }
    return nearest
}

# The distances to the nearest and the next nearest of some points, one in each cell.
fn cells(p: vec3) -> vec2 {
    let nearest = _nearest_two(p, 1)
    # How far it is to the cells that have not been searched. Two points always lie within sqrt(3).
    let edge = 1.5 - abs(p - floor(p) - 0.5)
    if nearest.y <= min(edge.x, edge.y, edge.z) { return nearest }
    return _nearest_two(p, 2)
}
