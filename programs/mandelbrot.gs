# The Mandelbrot set: the points c for which z = z^2 + c, started at 0, never escapes.
param width = 1200
param height = 800
param re = -0.7                 # the point at the centre of the picture
param im = 0.0
param span = 3.6                # from its left edge to its right
param limit = 400               # turns before we give up on a point
out image: vec3[height, width]
out area: f32                   # of the part of the set that is in view

# The turns that c takes to escape, with a fraction so that the colours show no bands.
fn escape_time(c: vec2) -> f32 {
    var z = vec2(0.0)
    for turn in 0..limit {
        z = vec2(z.x ** 2 - z.y ** 2, 2 * z.x * z.y) + c
        if dot(z, z) > 256 { return turn + 4 - log2(log2(dot(z, z))) }
    }
    return inf
}

# From deep blue, far from the set, through white to gold at its edge.
fn shade(time: f32) -> vec3 {
    let phase = 3.0 + 0.85 * sqrt(time)
    return 0.5 + 0.5 * vec3(cos(phase - 0.9), cos(phase - 0.4), cos(phase + 0.3))
}

# Four samples in each pixel smooth the edges.
let pixel = span / width
parallel y in 0..height, x in 0..width {
    for corner in 0..4 {
        let offset = 0.25 + 0.5 * vec2(corner % 2, corner // 2)
        let c = vec2(re, im) + pixel * vec2(x + offset.x - width / 2, height / 2 - y - offset.y)
        let time = escape_time(c)
        if time == inf {
            area += pixel ** 2 / 4
        } else {
            image[y, x] += shade(time) / 4
        }
    }
}

# A test: the square of side 1/4 around 0 lies wholly in the set.
# given: width = 2
# given: height = 2
# given: re = 0
# given: span = 0.25
# given: limit = 20
# expect: image = zeros(2, 2, 3)
# expect: area = 0.0625
