# A cloud of stars under their own gravity, with a total mass of 1 and G = 1.
param n = 1024
param steps = 100
param dt = 0.01
param seed = 1
out position: vec3[n]
out velocity: vec3[n]
out drift: f32                  # the relative change in energy, which should be tiny

const SOFTENING = 0.1           # keeps close encounters gentle

fn distance(a: vec3, b: vec3) -> f32 {
    return sqrt(dot(a - b, a - b) + SOFTENING ** 2)
}

fn energy() -> f32 {
    var total = 0.0
    parallel i in 0..n {
        total += dot(velocity[i], velocity[i]) / 2 / n
        for j in 0..i { total -= 1 / distance(position[i], position[j]) / n / n }
    }
    return total
}

fn coast(time: f32) {
    parallel i in 0..n { position[i] += velocity[i] * time }
}

fn pull(time: f32) {
    parallel i in 0..n {
        var sum = vec3(0.0)
        for j in 0..n {
            sum += (position[j] - position[i]) / distance(position[i], position[j]) ** 3
        }
        velocity[i] += sum / n * time
    }
}

# A round cloud that turns slowly about the z axis.
parallel i in 0..n {
    var random = rng(seed, i)
    position[i] = vec3(random.normal(), random.normal(), random.normal())
    velocity[i] = cross(vec3(0.0, 0.0, 0.2), position[i])
}

# Leapfrog steps: the pull comes halfway through, which keeps errors from piling up.
let before = energy()
for turn in 0..steps {
    coast(dt / 2)
    pull(dt)
    coast(dt / 2)
}
drift = energy() / before - 1

# A test: energy is conserved.
# given: n = 8
# given: steps = 4
# expect: drift = 0 within 1e-4
