# A name can be shadowed, and a function keeps the names that it saw.
const K = 1
fn early(a: i32[n]) -> i32 { return K + a[0] }
fn abs(x: i32) -> i32 { return abs(x) + 100 }
fn f32(x: i32) -> f32 { return x + 0.5 }
fn main() -> i32 { const K = 10; return K }
let K = 20
var a = [5]
out y: i32[6]           # expect: y = [6, 10, 103, 2, 7, 3]
out half: f32           # expect: half = 2.5

y[0] = early(a); y[1] = main(); y[2] = abs(-3)
let pi = 1
if true { let pi = pi + 1; var a = [7]; y[3] = pi; y[4] = a[0] }
let sin = pi + 2
y[5] = sin
half = f32(2)
return
y[5] = 0
