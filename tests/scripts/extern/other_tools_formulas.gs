# What the prelude's functions, and conditions as numbers, become on each tier.
in x: f32[n, 2]     # given: x = [[-2, 3], [4, 0]]

# body: f = (x0 > 0) * x0 + (x1 > 0)
# body: f = x₀ > x₁
# body: f = Piecewise((x1, x0 < 0), (Abs(x0), Eq(x1, 1)))
# body: f = cube(x0) − relu(x0) + cond(x0, 2)
# body: f = gamma(x1 + 2) + erfc(x0 * oo)
# body: f = Heaviside(x1) + fmod(x0, 3)
# body: f = { var sum = x0; sum += square(x1); return sum }
extern fn f[m](x: f32[2]) -> f32

# expect: y = [[1, 4], [0, 1], [3, nan], [-8, 62], [26, 1], [-1, 1.5], [7, 4]]
out y: f32[m, n]
parallel k in 0..m, i in 0..n { y[k, i] = f[k](x[i]) }
