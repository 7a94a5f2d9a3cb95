use "base.gs"

# These are bytecode in tools.gvm.
fn _middle(a: f64, b: f64) -> f64 { return (a + b) * HALF }
fn middle(a: f64, b: f64) -> f64 { return _middle(a, b) }
fn dropped(height: f32) -> Ball { return bounce(Ball(at = vec2(1, -height), bounces = 0)) }

fn digit_sum(x: i32) -> i32 {
    var digits: i32[10]
    for k in 0..10 { digits[k] = x % 10; x //= 10 }
    var sum = 0
    for k in 0..10 { sum += digits[k] }
    return sum
}

# These stay source.
fn total(a: f32[n]) -> f32 {
    var sum = 0.0
    for k in 0..n { sum += a[k] }
    return sum
}

fn add(a: f32[_], at: i32, value: f32) { a[at] += value }

fn bounce_all(balls: Ball[n]) {
    parallel i in 0..n { if balls[i].at.y < 0 { balls[i] = bounce(balls[i]) } }
}

fn say(ball: Ball) { print("{}", ball) }
