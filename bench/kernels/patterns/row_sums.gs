# A reduction for each row. The benchmark runs it on short rows.
in a: f32[h, w]
out y: f32[h]

parallel row in 0..h, column in 0..w { y[row] += a[row, column] }
