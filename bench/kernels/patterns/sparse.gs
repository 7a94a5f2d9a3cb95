# A matrix in compressed sparse rows, times a vector.
in starts: i32[ends]
in columns: i32[count]
in values: f32[count]
in x: f32[ends - 1]
out y: f32[ends - 1]

parallel row in 0..ends - 1 {
    var sum = 0.0
    for at in starts[row]..starts[row + 1] { sum += values[at] * x[columns[at]] }
    y[row] = sum
}
