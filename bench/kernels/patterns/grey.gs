# Elements of one byte.
in photo: u8[h, w, 3]
out y: u8[h, w]

parallel row in 0..h, x in 0..w {
    y[row, x] = (77 * photo[row, x, 0] + 150 * photo[row, x, 1] + 29 * photo[row, x, 2]) // 256
}
