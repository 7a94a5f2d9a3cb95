# A new name is bound, and an expression is checked.
in starts: i32[rows + 1, rows]  # given: starts = zeros(3, 2)
in b: f32[2 * rows]             # given[fine]: b = zeros(4)
                                # given[wrong]: b = zeros(5)
                                # refused[wrong]: `b`
param wide = true
out y: i32[if wide { rows * 3 } else { rows }]  # expect[fine]: y = zeros(6)
