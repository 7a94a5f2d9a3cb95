# What other languages write is answered with this one's way, wherever it stands on its line.
out a: f32[4, 4]
import numpy                                    # error: need no import
if true { float x = 1.0 }                       # error: a variable looks like
vec3 colour = vec3(0)                           # error: a variable looks like
if true { a[0, 0] = 1 } elif false { }          # error: write `else if`
if true { if a[0, 0] = 1 { } }                  # error: to compare, write `==`
for i in range(4) { }                           # error: write `a..b`
for i in 0..4 step 2 { }                        # error: write `by`
a[0, :] = 1                                     # error: there are no slices
assert true, "why"                              # error: stand in brackets
a[0, 0] = 2 × 3                                 # error: write `*`
loop { }                                        # error: write `while true`
let p = P { x: 1 }                              # error: a struct is built as
let a = if true { 1 } else { 2 } let b = 3      # error: expected the end of the statement
