# A negative base keeps its whole powers, under fast maths too.
# mode[fast]: fast-math
in x: f32[n]            # given: x = [-1, -2, -2, 0]
in y: f32[n]            # given: y = [2, 3, 0, 0]
out constant: f32       # expect: constant = 1
out top: f32            # expect: top = 1 within 1e-6
out each: f32[n]        # expect[exact]: each = [1, -8, 1, 1]
                        # expect[fast]: each = [1, -8, 1, 1] within 1e-5

constant = pow(-1.0, 2.0)
top = pow(x[0], y[0])
parallel i in 0..n { each[i] = pow(x[i], y[i]) }
