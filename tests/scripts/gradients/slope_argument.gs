# The third argument of `value_and_grad` is passed as an `inout` one is, in a script that has no other.
fn square(a: f32) -> f32 { return a * a }
fn both(x: f32, g: f32) -> f32 { return value_and_grad(square(x), x, g) + g }

var y = 3.0
print("{}", y + value_and_grad(square(y), y, y))    # prints: 12.0
print("{}", both(3, 0))                             # prints: 15.0
