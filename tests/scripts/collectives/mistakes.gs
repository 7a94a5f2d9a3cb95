in a: f32[n]
in image: f32[n, n]
out b: f32[n]
out k: i32[n]
out three: f32[3]
out four: f32[4]
out v: vec2[n]
a = 0                       # error: `a` is an input
b = image                   # error: expected `f32[_]` or one value, found `f32[_, _]`
three = four                # error: `three` and `four` differ in size: 3 and 4
k = b                       # error: expected `i32`, found `f32`
sort(a)                     # error: `a` is an input
sort(v)                     # error: `sort` takes numbers along one axis, not `vec2[_]`
sort(b, b)                  # error: the keys cannot be the values too
scan(a, k)                  # error: `i32[_]` cannot hold the sums of `f32[_]`
scan(a)                     # error: `scan` takes 2 arguments, not 1
argmin(a)                   # error: this value is not used
let _ = argmax(image)       # error: `argmax` takes numbers along one axis
parallel i in 0..n { sort(b) }      # error: `sort` cannot run inside a stage
fn least(x: f32[_]) -> i32 { return argmin(x) }
parallel i in 0..n { k[i] = least(a) }      # error: cannot run inside a stage
out square: f32[n, n]
sort(square[0], square)     # error: the keys cannot be part of the values
out bytes: u8[n]
scan(k, bytes)              # error: `u8[_]` cannot hold the sums of `i32[_]`
let _ = try argmin(a) else 0        # error: `argmin` cannot run inside a `try`
