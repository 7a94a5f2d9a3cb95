# `and`, `or`, chains and `if` skip what they need not run; `where` runs both arms.
fn say(x: i32) -> i32 { print("{}", x); return x }
out y: f32          # expect: y = 10.5

let a = say(1) > 5 and say(2) > 0           # prints: 1
let b = say(3) > 0 or say(4) > 0            # prints: 3
# prints: 5
# prints: 6
# prints: 0
let c = say(5) < say(6) < say(0) < say(7)
# prints: 8
# prints: 9
let d = where(a, say(8), say(9))
# prints: 11
# prints: 5
y = (if a { say(10) / 2 } else { say(11) / 2 }) + f32(say(5))
