# Heat spreads through a plate whose edges keep their temperature, until nothing moves.
in plate: f32[h, w]
param tolerance = 1e-3
out heat: f32[h, w]
out steps: i32
var next: f32[h, w]

parallel y in 0..h, x in 0..w { heat[y, x] = plate[y, x]; next[y, x] = plate[y, x] }
var change = inf
while change > tolerance {
    change = 0.0
    parallel y in 1..h - 1, x in 1..w - 1 {
        let v = (heat[y - 1, x] + heat[y + 1, x] + heat[y, x - 1] + heat[y, x + 1]) / 4
        next[y, x] = v
        change max= abs(v - heat[y, x])
    }
    swap(heat, next)
    steps += 1
}

# A test: between edges that warm evenly from left to right, so does the middle.
# given: plate = [[0, 1, 2, 3], [0, 9, 9, 3], [0, 1, 2, 3]]
# expect: heat = [[0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 3]] within 1e-3
