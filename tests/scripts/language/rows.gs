# Arrays pass by reference, and so do their rows, through any depth of calls.
in x: f32[h, w]         # given: x = [[1, 3], [2, 6], [5, 5]]
in cube: f32[a, b, c]   # given: cube = range(2, 2, 3)
out y: f32[h, w]        # expect: y = [[0.25, 0.75], [0.25, 0.75], [0.5, 0.5]]
out sums: f32[3]        # expect: sums = [51, 6, 4]

fn sum(row: f32[w]) -> f32 {
    var total = 0.0
    for j in 0..w { total += row[j] }
    return total
}
fn sum2(plane: f32[h, w]) -> f32 {
    var total = 0.0
    for i in 0..h { total += sum(plane[i]) }
    return total
}
fn share(to: f32[n], from: f32[n]) {
    for j in 0..n { to[j] += from[j]; to[j] /= sum(from) }
}

parallel i in 0..h { share(y[i], x[i]) }
sums[0] = sum2(cube[i64(1)])
var own = [1.0, 2.0, 3.0]
sums[1] = sum(own)
var k = 0
let row = x[k]
k = 1
sums[2] = row[0] + row[1]
