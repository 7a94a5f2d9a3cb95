in given: i32[..4]                  # error: only a result or a variable can be a list
out rows: i32[..4, 2]               # error: a list has one axis
var full: i32[..2] = [1, 2]         # error: a list starts empty
out list: i32[..4]
var plain: i32[4]
plain.push(1)                       # error: `plain` is not a list
list.push(0.5)                      # error: expected `i32`
swap(list, plain)                   # error: two lists or two arrays
parallel i in 0..2 { list.clear() } # error: `clear` cannot change the length
fn add(to: i32[.._]) -> i32 { to.push(1); return 1 }
let _ = add(plain)                  # error: expected a list
let _ = try add(list) else 0        # error: cannot write the shared array `list`
extern fn f(a: i32[_]) -> i32
let _ = f(list)                     # error: an `extern fn` cannot take a list
list.append(1)                      # error: there is no method `append`
