in row: f32[4]
out shared: f32[4]
param x = 1.0
param y = 2.0
fn f(a: f32) -> f32 { return a }
fn spread(a: f32) -> vec2 { return vec2(a) }
fn count(a: i32) -> f32 { return a }
fn first(a: f32[4]) -> f32 { return a[0] }
fn reset(a: f32[4]) -> f32 { a[0] = 0; return a[1] }
fn twice(inout a: f32) -> f32 { a *= 2; return a }
var changed = 1.0

let _ = grad(twice(changed), changed)           # error: by an `inout` argument
let _ = grad(x * x, x)                          # error: takes a call
let _ = grad(f(x), y)                           # error: not one of the call's arguments
let _ = grad(f(2 * x), x)                       # error: not one of the call's arguments
let _ = grad(spread(x), x)                      # error: only one float
let _ = grad(count(1), 1)                       # error: holds no float
let _ = grad(first(row), row)                   # error: cannot give an array
let _ = value_and_grad(first(row), row, shared) # error: must be a whole private array
parallel i in 0..1 {
    var few: f32[3]
    var four: f32[4]
    let _ = value_and_grad(first(row), row, few)    # error: has room for 3
    let _ = value_and_grad(reset(row), row, four)   # error: read-only
}

fn product(a: f32, b: f32) -> f32 { return a * b }
fn scaled(p: vec2, b: f32) -> f32 { return p.x * b }
let p = vec2(x, y)
var r = rng(1, 0)
let _ = grad(product(p.x, grad(scaled(p, p.x), p).x), p.x)      # error: cannot vary with both
let _ = grad(product(r.uniform(), r.uniform()), r.uniform())    # error: another value each time
