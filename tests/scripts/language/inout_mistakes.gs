in x: i32[n]
fn bump(inout k: i32) { k += 1 }
fn both(inout a: i32, inout b: i32) { a += b }
let fixed = 1
var k = 0
var wide: i64
bump(fixed)     # error: is a `let`
bump(3)         # error: only a variable or an element
bump(x[0])      # error: is an input
bump(wide)      # error: expected `i32`, found `i64`
both(k, k)      # error: two `inout` parameters
parallel i in 0..n { bump(k) }      # error: all the items share `k`
fn next(inout k: i32) -> i32 { k += 1; return k }
out total: i32
out pair: ivec2
both(total, total)      # error: two `inout` parameters
both(pair.x, pair[0])   # error: two `inout` parameters
k += next(k)            # error: cannot be an `inout` argument
