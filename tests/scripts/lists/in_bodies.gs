# A body reads a list through the script's functions.
var list: i32[..4]
fn newest() -> i32 { return list[len(list) - 1] }
extern fn f(x: i32) -> i32      # body: f = x + newest()
out y: i32[2]                   # expect: y = [6, 7]
list.push(5)
list.push(6)
parallel i in 0..2 { y[i] = f(i) }
