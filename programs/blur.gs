# A box blur: each pixel becomes the mean of the square around it.
in photo: vec3[h, w]
param radius = 2
out blurred: vec3[h, w]

parallel y in 0..h, x in 0..w {
    var sum = vec3(0.0)
    for dy in -radius..=radius {
        for dx in -radius..=radius {
            sum += photo[clamp(y + dy, 0, h - 1), clamp(x + dx, 0, w - 1)]
        }
    }
    blurred[y, x] = sum / (2 * radius + 1) ** 2
}

# A test: red, green and blue in a row. Past the edge, the last pixel repeats.
# given: photo = [[[3, 0, 0], [0, 3, 0], [0, 0, 3]]]
# given: radius = 1
# expect: blurred = [[[2, 1, 0], [1, 1, 1], [0, 1, 2]]]
