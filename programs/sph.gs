# A dam break, by smoothed-particle hydrodynamics with the kernels of Müller, Charypar and Gross (2003).
use "std/grid"

param side = 24                 # the water starts as a cube of so many particles along each edge
param steps = 600
param seed = 1
let n = side ** 3
out position: vec3[n]           # in a box of side 1
out velocity: vec3[n]
out density: f32[n]             # 1 at rest

const GRAVITY = vec3(0.0, -9.8, 0.0)
const SOUND = 10.0              # its speed, which sets how stiff the water is
const VISCOSITY = 0.02
let spacing = 0.4 / side
let mass = spacing ** 3
let radius = 2 * spacing
let dt = 0.2 * radius / SOUND

var order: i32[n]
var cells: ivec2[32, 32, 32]
var acceleration: vec3[n]

fn pressure(i: i32) -> f32 { return SOUND ** 2 * max(density[i] - 1, 0) }

fn find_densities() {
    parallel i in 0..n {
        var sum = 0.0
        var near = neighbours(position[i], radius)
        while next_neighbour(near, order, cells) {
            let r = (position[i] - position[near.index]) / radius
            sum += max(1 - dot(r, r), 0) ** 3
        }
        density[i] = mass * 315 / (64 * pi * radius ** 3) * sum
    }
}

fn find_accelerations() {
    parallel i in 0..n {
        var sum = vec3(0.0)
        var near = neighbours(position[i], radius)
        while next_neighbour(near, order, cells) {
            let j = near.index
            let r = (position[i] - position[j]) / radius
            let overlap = 1 - length(r)
            if not 0 < overlap < 1 { continue }
            let push = normalize(r) * (pressure(i) + pressure(j)) / 2 * overlap ** 2
            let drag = VISCOSITY / radius * (velocity[j] - velocity[i]) * overlap
            sum += (push + drag) / density[j]
        }
        acceleration[i] = GRAVITY + mass * 45 / (pi * radius ** 4) * sum / density[i]
    }
}

parallel i in 0..n {
    var random = rng(seed, i)
    let jitter = vec3(random.uniform(), random.uniform(), random.uniform())
    position[i] = spacing * (vec3(i // side ** 2, i // side % side, i % side) + 0.45 + 0.1 * jitter)
}
for step in 0..steps {
    build_grid(position, radius, order, cells)
    find_densities()
    find_accelerations()
    parallel i in 0..n {
        let v = velocity[i] + dt * acceleration[i]
        let moved = position[i] + dt * v
        velocity[i] = where((moved < 0) | (moved > 1), -0.3 * v, v)
        position[i] = clamp(moved, 0, 1)
    }
}

# A test: at first the water falls freely.
# given: side = 2
# given: steps = 1
# expect: velocity[7] = [0, -0.0784, 0] within 1e-5
