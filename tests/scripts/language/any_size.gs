# Each `_` takes any size, and need not agree with another.
in a: f32[_, _]     # given: a = range(2, 3)
in b: f32[_, n]     # given: b = range(5, 4)
out last: f32       # expect: last = 24

fn corner(x: f32[_, _], y: f32[_]) -> f32 { return x[1, 2] + y[n - 1] }
last = corner(a, b[4])
