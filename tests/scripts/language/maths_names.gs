# Each name reaches its own function. The values are NumPy's.
param x: f64 = 0.5
out c: f64[26]
# expect: c = [0.707106781187, 1.414213562373, 0.793700525984, 1.6487212707, 1.414213562373,
#     0.6487212707, -0.69314718056, -1.0, -0.301029995664, 0.405465108108, 0.479425538604,
#     0.87758256189, 0.546302489844, 0.523598775598, 1.047197551197, 0.463647609001, 0.521095305494,
#     1.127625965206, 0.46211715726, 0.48121182506, 0.962423650119, 0.549306144334, 0.520499877813,
#     0.244978663127, 2.061552812809, 0.353553390593] within 1e-11
out same: bool          # expect: same = true

var all = [
    sqrt(x), rsqrt(x), cbrt(x), exp(x), exp2(x), expm1(x), log(x), log2(x), log10(x), log1p(x),
    sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), sinh(x), cosh(x), tanh(x), asinh(x),
    acosh(x + 1), atanh(x), erf(x), atan2(x, 2), hypot(x, 2), pow(x, 1.5),
]
parallel i in 0..26 { c[i] = all[i] }
same = arcsin(x) == asin(x) and arccos(x) == acos(x) and arctan(x) == atan(x) and
    arctan2(x, 2) == atan2(x, 2) and arcsinh(x) == asinh(x) and arccosh(2 + x) == acosh(2 + x) and
    arctanh(x) == atanh(x) and power(x, 1.5) == pow(x, 1.5) and absolute(-x) == x == fabs(-x) and
    minimum(x, 0) == 0 and maximum(x, 0) == x and rint(x) == 0 and clip(x, 1, 2) == 1
