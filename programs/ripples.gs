# Rain on a pond, as an animation. `--frames` counts in `frame`, and carries the `inout` arrays from
# each frame to the next. They start at zero.
param frame = 0
param size = 256
param steps = 4
inout height: f32[size, size]
inout speed: f32[size, size]
out picture: vec3[size, size]

# The edges wrap.
fn at(y: i32, x: i32) -> f32 { return height[y % size, x % size] }

if frame % 12 == 0 {
    var random = rng(1, frame)
    let drop = size * (0.1 + 0.8 * vec2(random.uniform(), random.uniform()))
    parallel y in 0..size, x in 0..size {
        let offset = vec2(x, y) - drop
        height[y, x] -= 4 * exp(-dot(offset, offset) / 16)
    }
}

for step in 0..steps {
    parallel y in 0..size, x in 0..size {
        let around = (at(y - 1, x) + at(y + 1, x) + at(y, x - 1) + at(y, x + 1)) / 4
        speed[y, x] = 0.995 * speed[y, x] + around - height[y, x]
    }
    parallel y in 0..size, x in 0..size { height[y, x] += speed[y, x] }
}

parallel y in 0..size, x in 0..size {
    let slope = at(y - 1, x - 1) - at(y + 1, x + 1)
    picture[y, x] = clamp(vec3(0.1, 0.35, 0.55) + slope * vec3(1.2, 1.2, 1), 0, 1)
}

# A test: a peak gives a quarter of its height to each neighbour.
# given: frame = 1
# given: size = 3
# given: steps = 1
# given: height = [[0, 0, 0], [0, 4, 0], [0, 0, 0]]
# given: speed = zeros(3, 3)
# expect: height = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
