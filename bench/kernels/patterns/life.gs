# A step of Conway's game on a torus, whose indices wrap by remainders.
in cells: u8[h, w]
out y: u8[h, w]

parallel row in 0..h, x in 0..w {
    var around = 0
    for dy in -1..=1 {
        for dx in -1..=1 { around += cells[(row + dy) % h, (x + dx) % w] }
    }
    y[row, x] = i32(around == 3 or around - cells[row, x] == 3)
}
