const SIZE = 2
const KERNEL: i8[SIZE, 3] = [[1, 2, 1], [-1, 0, 1]]
const WEIGHTS = [1, 0.5, 0.25]
const CORNERS = [vec2(0, 0), vec2(1, 2)]
const LAST = KERNEL[0, 1] + 1
param gains: f32[LAST] = [1, 2, 3]      # given[changed]: gains = [0, 0, 4]
out y: f32[SIZE]        # expect[default]: y = [3.75, 1.75]
                        # expect[changed]: y = [1, 3]
fn total(row: i8[n]) -> f32 {
    var sum = 0.0
    for j in 0..n { sum += row[j] * WEIGHTS[j] * gains[j] }
    return sum
}
parallel i in 0..SIZE { y[i] = total(KERNEL[i]) + CORNERS[i].y }
