# Empty arrays give empty results, and reductions keep their old values.
in x: f32[n]            # given: x = []
in grid: f32[h, w]      # given[rows]: grid = zeros(3, 0)
                        # given[columns]: grid = zeros(0, 3)
out y: f32[n]           # expect: y = []
out copy: f32[h, w]     # expect[rows]: copy = zeros(3, 0)
                        # expect[columns]: copy = zeros(0, 3)
out rows: f32[h]        # expect[rows]: rows = [-0, -0, -0]
                        # expect[columns]: rows = []
out sum: f32            # expect: sum = -0
out least: f32          # expect: least = 7

sum = -0.0
least = 7.0
parallel i in 0..n { y[i] = x[i]; sum += x[i]; least min= x[i] }
parallel r in 0..h { rows[r] = -0.0 }
parallel r in 0..h, c in 0..w { copy[r, c] = grid[r, c]; rows[r] += grid[r, c]; sum += 1.0 }
