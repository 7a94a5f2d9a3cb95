# The stated value at each kink, and no NaN from what is not used.
fn root_or_zero(x: f32) -> f32 { return where(x > 0, sqrt(x), 0) }
fn early(x: f32) -> f32 {
    let inverse = 1 / x
    if x == 0 { return 3 * x }
    return inverse
}
fn floored(x: f32) -> f32 { return sqrt(max(x, 0)) }
fn shifted(x: f32, y: f32) -> f32 { return sqrt(x) + y }

param zero = 0.0
param one = 1.0
param minus = -1.0
print("{} {}", grad(abs(zero), zero), grad(abs(minus), minus))          # prints: 0.0 -1.0
print("{} {}", grad(min(one, 1), one), grad(max(one, one), one))        # prints: 0.5 1.0
print("{} {}", grad(clamp(one, 0, 1), one), grad(clamp(minus, 0, 1), minus))    # prints: 0.5 0.0
print("{} {}", grad(floor(one), one), grad(fract(one), one))            # prints: 0.0 1.0
print("{} {}", grad(hypot(zero, 0), zero), grad(pow(zero, one), zero))  # prints: 0.0 1.0
print("{} {}", grad(pow(zero, one), one), grad(sqrt(zero), zero))       # prints: 0.0 inf
print("{} {}", grad(root_or_zero(minus), minus), grad(root_or_zero(zero), zero))    # prints: 0.0 0.0
print("{} {}", grad(early(zero), zero), grad(floored(minus), minus))    # prints: 3.0 0.0
print("{}", grad(shifted(zero, one), one))                              # prints: 1.0
print("{} {}", grad(sign(zero), zero), grad(step(zero, zero), zero))    # prints: 0.0 0.0

let nan = zero / zero
print("{} {}", grad(max(nan, one), nan), grad(min(one, nan), one))      # prints: 1.0 1.0
print("{} {}", grad(fmax(nan, one), nan), grad(fmax(nan, one), one))    # prints: 0.0 1.0

fn held(x: f32) -> f32 { return x * stop_gradient(x) }
fn rounded(x: f32) -> f32 { return straight_through(round(x), x * x) }
param near = 2.75
print("{} {}", held(near), grad(held(near), near))                      # prints: 7.5625 2.75
print("{} {}", rounded(near), grad(rounded(near), near))                # prints: 3.0 5.5

fn by_base(x: f32, p: f32) -> f32 { return grad(pow(x, p), x) }
print("{} {}", by_base(zero, zero), grad(by_base(2, zero), zero))       # prints: 0.0 0.5
