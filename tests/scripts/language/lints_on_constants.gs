# A constant that wraps, or becomes 0 or infinity, by any route.
param x = 1.0
const MANY = 10 ** 10
const SIDE: i32 = 100000
const TINY: f32 = 1e-30
const VAST: f64 = 1e300

let a = MANY                    # error: `MANY` is beyond the range of `i32`, and gives 1410065408
let b: u32 = 10 ** 10           # error: beyond the range of `u32`
let c: u32 = 2 - 3              # error: to wrap it, cast it: `u32(2 - 3)`
let d = 1 << 31                 # error: to wrap it, cast it: `i32(1 << 31)`
let e = i64(10 ** 30)           # error: give it a wider type: `f64(10 ** 30)`
let f = u64(10 ** 30)           # error: beyond the range of `u64`
let g: i64 = 2 ** 64 // 2 ** 60 # error: gives 0
let h = SIDE * SIDE             # error: gives 1410065408
const TABLE = [1, 10 ** 10]     # error: beyond the range of `i32`
let j = where(x > 0, 2 ** 31, 0)    # error: beyond the range of `i32`

let k = x * 1e-50               # error: beyond the range of `f32`, and gives 0
let l = x * 1e300               # error: beyond the range of `f32`, and gives inf
let m = 1e30 * 1e30 / 1e30      # error: gives inf
let o = exp(100)                # error: give it a wider type: `f64(exp(100))`
let p = TINY * TINY             # error: gives 0
let q = f32(VAST)               # error: gives inf
let r: f64 = 1e200 * 1e200      # error: beyond the range of `f64`
let s: f64 = 1e-999             # error: beyond the range of `f64`
let t = vec3(1e30) * 1e30       # error: gives inf
out u: u8[i32(i64(SIDE) * SIDE)]    # error: it needs the range of `i64`
