fn wave(x: f32) -> f32 { return sin(x) ** 2 }
fn wave_slope(x: f32) -> f32 { return grad(wave(x), x) }

fn power(x: f32, n: i32) -> f32 {
    var product = 1.0
    for j in 0..n { product *= x }
    return product
}
fn first(x: f32, n: i32) -> f32 { return grad(power(x, n), x) }
fn second(x: f32, n: i32) -> f32 { return grad(first(x, n), x) }

# The inner derivative is not confused with the outer one.
fn sum(a: f32, b: f32) -> f32 { return a + b }
fn confusing(x: f32) -> f32 { let y = 1.0; return x * grad(sum(x, y), y) }

param zero = 0.0
param two = 2.0
param n = 5
# The first derivative is zero here, and the second is not.
print("{}", grad(wave_slope(zero), zero))                       # prints: 2.0
print("{} {}", second(two, n), grad(second(two, n), two))       # prints: 160.0 240.0
print("{}", grad(confusing(two), two))                          # prints: 1.0

# What is not used puts no NaN into a second derivative either.
fn contact(d: f32) -> f32 { return where(d > 0, d ** 1.5, 0) }
fn force(d: f32) -> f32 { return grad(contact(d), d) }
fn late(d: f32) -> f32 { let energy = d ** 1.5; if d > 0 { return energy }; return 0 }
fn late_force(d: f32) -> f32 { return grad(late(d), d) }
fn well(p: vec2) -> f32 { let r = length(p); return where(r > 1, r * p.x, dot(p, p)) }
fn well_force(p: vec2) -> f32 { return grad(well(p), p).x }
print("{} {}", grad(force(zero), zero), grad(late_force(zero), zero))   # prints: 0.0 0.0
print("{}", grad(well_force(vec2(zero)), vec2(zero)))           # prints: vec2(2.0, 0.0)

# An adjoint that happens to be zero still varies. This is (x + x²)², whose third derivative is 12.
fn square(x: f32) -> f32 { return where(x < 1, x * (1 + x), 0) ** 2 }
fn square1(x: f32) -> f32 { return grad(square(x), x) }
fn square2(x: f32) -> f32 { return grad(square1(x), x) }
print("{}", grad(square2(zero), zero))                          # prints: 12.0
