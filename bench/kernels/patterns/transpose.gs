# Neighbouring items store to different rows.
in a: f32[h, w]
out y: f32[w, h]

parallel row in 0..h, column in 0..w { y[column, row] = a[row, column] }
