# Steps of heat flow in a plate, each of which also finds its greatest change.
in plate: f32[h, w]
param steps: i32
out y: f32[h, w]
out change: f32
var next: f32[h, w]

parallel row in 0..h, x in 0..w { y[row, x] = plate[row, x]; next[row, x] = plate[row, x] }
for iteration in 0..steps {
    change = 0.0
    parallel row in 1..h - 1, x in 1..w - 1 {
        let v = (y[row - 1, x] + y[row + 1, x] + y[row, x - 1] + y[row, x + 1]) / 4
        next[row, x] = v
        change max= abs(v - y[row, x])
    }
    swap(y, next)
}
