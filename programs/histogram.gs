# Counts a picture's pixels by brightness, in equal bins from its darkest to its brightest.
in picture: f32[h, w]
param bins = 16
out counts: i32[bins]
out darkest: f32
out brightest: f32

# Results start at zero, which is no place to start a `min=` from.
darkest = inf
brightest = -inf
parallel y in 0..h, x in 0..w {
    darkest min= picture[y, x]
    brightest max= picture[y, x]
}

# The data picks the element, so many items may meet at one, and `+=` is atomic.
parallel y in 0..h, x in 0..w {
    let bin = i32(bins * (picture[y, x] - darkest) / (brightest - darkest))
    counts[min(bin, bins - 1)] += 1
}

# A test: as in NumPy, a bin holds its lower edge, and the last holds its upper edge too.
# given: picture = [[1, 2, 2, 3], [3, 3, 8, 9]]
# given: bins = 4
# expect: counts = [3, 3, 0, 2]
# expect: darkest = 1
# expect: brightest = 9
