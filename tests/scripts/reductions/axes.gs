# The innermost axis is summed first, and pairs are counted from a range's start.
in x: f32[2, 3]         # given: x = [[16777216, 0, 1], [1, 0, 0]]
in y: f32[5]            # given: y = [0, 16777216, 1, 1, 0]
out sum: f32            # expect: sum = 16777216
out shifted: f32        # expect: shifted = 16777216
out rows: f32[3]        # expect: rows = [0, 16777216, 1]
out table: i32[2, 3, 2]     # expect: table = [[[6, 0], [10, 1], [14, 2]], [[46, 3], [50, 4], [54, 5]]]

parallel r in 0..2, c in 0..3 { sum += x[r, c] }
parallel i in 1..5 { shifted += y[i] }
parallel r in 1..3, c in -3..0 { rows[r] += x[r - 1, c + 3] }
parallel a in 0..2, b in 0..3, c in 0..4 {
    table[a, b, 0] += 10 * a + b + c
    table[a, b, 1] max= 3 * a + b - c
}
