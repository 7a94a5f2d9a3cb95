# Conway's Game of Life on a board whose edges wrap. A picture's bright pixels are the first cells.
in picture: f32[h, w]
param generations = 100
out board: f32[h, w]
out population: i32
var cells: u8[h, w]
var next: u8[h, w]

parallel y in 0..h, x in 0..w { cells[y, x] = i32(picture[y, x] > 0.5) }

for generation in 0..generations {
    parallel y in 0..h, x in 0..w {
        var neighbours = -cells[y, x]
        for dy in -1..=1 {
            # `%` floors, as in Python, so -1 wraps round to the far edge.
            for dx in -1..=1 { neighbours += cells[(y + dy) % h, (x + dx) % w] }
        }
        next[y, x] = i32(neighbours == 3 or neighbours == 2 and cells[y, x] == 1)
    }
    swap(cells, next)
}

parallel y in 0..h, x in 0..w {
    board[y, x] = f32(cells[y, x])
    population += cells[y, x]
}

# A test: in four generations a glider moves one cell down and one to the right.
# given: generations = 4
# given: picture = [[0, 1, 0, 0, 0],
#                   [0, 0, 1, 0, 0],
#                   [1, 1, 1, 0, 0],
#                   [0, 0, 0, 0, 0],
#                   [0, 0, 0, 0, 0]]
# expect: board = [[0, 0, 0, 0, 0],
#                  [0, 0, 1, 0, 0],
#                  [0, 0, 0, 1, 0],
#                  [0, 1, 1, 1, 0],
#                  [0, 0, 0, 0, 0]]
# expect: population = 5
