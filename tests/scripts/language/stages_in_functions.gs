inout x: f32[n]         # given: x = [3, 0, 4]
                        # expect: x = [0.6, 0, 0.8]
out norms: f32[2]       # expect: norms = [5, 1]
out counts: i32[2]      # expect: counts = [2, 2]
var spare: f32[n]

fn norm(a: f32[m]) -> f32 {
    var squares = 0.0
    parallel i in 0..m { squares += a[i] ** 2 }
    return sqrt(squares)
}
fn scale(a: f32[m], by: f32) {
    parallel i in 0..m { spare[i] = a[i] / by }
    swap(a, spare)
}
fn positives() -> i32 {
    var tally: i32[2]
    parallel i in 0..n { tally[i32(x[i] > 0)] += 1 }
    return tally[1]
}

for iteration in 0..2 {
    norms[iteration] = norm(x)
    scale(x, norms[iteration])
    counts[iteration] = positives()
}
