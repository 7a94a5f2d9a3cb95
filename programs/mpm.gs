# A block of jelly that falls and bounces, by the moving-least-squares material point method of Hu and
# others (2018). Particles scatter their momentum to a grid, and gather their motion back.
use "std/linear"

param n = 8192
param size = 128                # the grid's, which covers the unit square
param steps = 2000
param seed = 1

struct Particle { x: vec2, v: vec2, deformation: mat2, gradient: mat2 }
out particles: Particle[n]
var mass: f32[size, size]
var momentum: vec2[size, size]
var velocity: vec2[size, size]

const GRAVITY = vec2(0.0, -9.8)
const MU = 400.0                # Lamé's parameters, for a density of 1
const LAMBDA = 280.0
const WALL = 3                  # in nodes
let dx = 1 / size
let dt = 0.0128 * dx

# A particle touches 3×3 nodes, from this one on.
fn first_node(x: vec2) -> ivec2 { return ivec2(floor(x / dx - 0.5)) }

# A quadratic B-spline, at an offset in cells.
fn weight(offset: vec2) -> f32 {
    let d = abs(offset)
    let w = where(d < 0.5, 0.75 - d ** 2, 0.5 * (1.5 - d) ** 2)
    return w.x * w.y
}

# Kirchhoff's stress, in the fixed corotated model.
fn stress(f: mat2) -> mat2 {
    let j = determinant(f)
    return 2 * MU * (f - polar2(f).rotation) @ transpose(f) + mat2(LAMBDA * j * (j - 1))
}

fn to_grid(p: Particle) {
    let affine = p.gradient - 4 * dt / dx ** 2 * stress(p.deformation)
    for a in 0..3, b in 0..3 {
        let node = first_node(p.x) + ivec2(a, b)
        let offset = node - p.x / dx
        mass[node] += weight(offset)
        momentum[node] += weight(offset) * (p.v + affine @ offset * dx)
    }
}

fn from_grid(inout p: Particle) {
    p.v = 0
    p.gradient = 0
    for a in 0..3, b in 0..3 {
        let node = first_node(p.x) + ivec2(a, b)
        let offset = node - p.x / dx
        p.v += weight(offset) * velocity[node]
        p.gradient += 4 / dx * weight(offset) * outer(velocity[node], offset)
    }
    p.x += dt * p.v
    p.deformation = (mat2(1) + dt * p.gradient) @ p.deformation
}

parallel i in 0..n {
    var random = rng(seed, i)
    let x = vec2(0.3, 0.1) + 0.3 * vec2(random.uniform(), random.uniform())
    particles[i] = Particle(x = x, v = vec2(1, -2), deformation = mat2(1), gradient = mat2(0))
}
for step in 0..steps {
    mass = 0
    momentum = 0
    parallel i in 0..n { to_grid(particles[i]) }
    parallel a in 0..size, b in 0..size {
        let node = ivec2(a, b)
        let v = where(mass[node] > 0, momentum[node] / mass[node] + dt * GRAVITY, vec2(0))
        velocity[a, b] = where((node < WALL) & (v < 0) | (node >= size - WALL) & (v > 0), 0, v)
    }
    parallel i in 0..n { from_grid(particles[i]) }
}

# A test: it falls freely until it lands.
# given: n = 4
# given: size = 32
# given: steps = 2
# expect: particles.v[3] = [1, -2.00784] within 1e-4
