param i = 1
param u: u32 = 1
param l: i64 = 1
param ul: u64 = 1
param x = 0.5
param d: f64 = 0.5
param flag = true

let _ = x + d           # error: `f64(x)` or `f32(d)`
let _ = i < u           # error: cannot mix `i32` and `u32`
let _ = i + ul          # error: cannot mix `i32` and `u64`
let _ = l + ul          # error: cannot mix `i64` and `u64`
let _ = flag + 1        # error: `i32(flag)`
let _ = flag * x        # error: `f32(flag)`
let _: i32 = l          # error: `i32(l)`
let _: f64 = x          # error: `f64(x)`
let _: i32 = x          # error: `i32(x)`
let _: bool = i         # error: `i != 0`
let _ = vec2(x) * d     # error: `f32(d)`
let _ = if flag { i } else { u }    # error: cannot mix
