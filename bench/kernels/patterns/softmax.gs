in a: f32[h, w]
out y: f32[h, w]
var most: f32[h]
var total: f32[h]

parallel row in 0..h { most[row] = -inf }
parallel row in 0..h, column in 0..w { most[row] max= a[row, column] }
parallel row in 0..h, column in 0..w { total[row] += exp(a[row, column] - most[row]) }
parallel row in 0..h, column in 0..w { y[row, column] = exp(a[row, column] - most[row]) / total[row] }
