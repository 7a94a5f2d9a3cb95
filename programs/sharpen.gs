# Blur, then sharpen: what a blur takes from a photo is its detail, so we add more of that.
in photo: vec3[h, w]
param sigma = 1.5               # the width of the Gaussian blur, in pixels
param amount = 1.0
out sharp: vec3[h, w]
var across: vec3[h, w]
var soft: vec3[h, w]

# A Gaussian blur along one direction. Two of these make a round one, for far less work.
fn blur(source: vec3[rows, columns], result: vec3[rows, columns], dy: i32, dx: i32) {
    let radius = i32(ceil(3 * sigma))
    parallel y in 0..rows, x in 0..columns {
        var sum = vec3(0.0)
        var weights = 0.0
        for d in -radius..=radius {
            let weight = exp(-0.5 * (d / sigma) ** 2)
            sum += weight * source[clamp(y + d * dy, 0, rows - 1), clamp(x + d * dx, 0, columns - 1)]
            weights += weight
        }
        result[y, x] = sum / weights
    }
}

assert(sigma > 0, "sigma must be above 0")
blur(photo, across, 0, 1)
blur(across, soft, 1, 0)
parallel y in 0..h, x in 0..w {
    sharp[y, x] = photo[y, x] + amount * (photo[y, x] - soft[y, x])
}

# A test: a flat picture has no detail to add.
# given: photo = full(0.5, 2, 3, 3)
# expect: sharp = full(0.5, 2, 3, 3) within 1e-6
