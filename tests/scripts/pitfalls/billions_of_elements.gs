# Positions in an array of several axes do not wrap at 2^31 or 2^32.
# scale: huge
param h = 65537
param w = 65537
out ends: i32[4]        # expect: ends = [0, 143, 75, 50]
out wrong: i32          # expect: wrong = 0
var grid: u8[h, w]

parallel y in 0..h, x in 0..w { grid[y, x] = (y + x) % 251 }
parallel y in 0..h, x in 0..w { if grid[h - 1 - y, x] != (h - 1 - y + x) % 251 { wrong += 1 } }
parallel k in 0..1 {
    ends[0] = grid[k, k]
    ends[1] = grid[h // 2, 5]
    ends[2] = grid[h - 1, 50]
    ends[3] = grid[h - 1, w - 1]
}
