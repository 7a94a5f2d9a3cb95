# A reduction along the slow axis.
in a: f32[h, w]
out y: f32[w]

parallel column in 0..w, row in 0..h { y[column] += a[row, column] }
