out y: i32[4]
out count: i32
fn counts() -> i32 { count += 1; return 0 }
fn fills(a: i32[4]) -> i32 { a[0] = 1; return 0 }
fn stages() -> i32 { var t = 0; parallel i in 0..4 { t += i }; return t }
fn one() -> i32 { return 1 }

let _ = try counts() else 0             # error: writes a shared array
let _ = try fills(y) else 0             # error: cannot write the shared array `y`
let _ = try stages() else 0             # error: cannot be called inside a `try`
let _ = try y[5] else 0                 # error: `try` takes a call
let _ = try one() else true             # error: expected `i32`
let _ = try(fuel = -1) one() else 0     # error: from 0 to 2147483647
