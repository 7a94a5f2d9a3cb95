# Code that has a meaning, but is most likely a slip.
param i = 7
in a: f32[n]

print("{}", i > 0 & i < 5)      # error: `&` binds tighter
print("{}", i == 0 | i == 3)    # error: `|` binds tighter
print("{}", (i - 4) ^ 2)        # error: for a power, write `**`
print("{}", 2 ^ i)              # error: exclusive or

out hidden: f32
var hidden = 2.0                # error: this hides the result `hidden`
inout changed: f32
let changed = 2.0               # error: this hides the result `changed`

fn h(x: f32) -> f32 { return x }
fn h(x: f32) -> f32 { return -x }   # error: `h` is declared twice
struct P { x: f32 }
struct P { y: f32 }             # error: `P` is declared twice
const K = 3
param K = 4                     # error: `K` is declared twice
if true { const C = 1; const C = 2 }    # error: `C` is declared twice
parallel j in 0..2, j in 0..3 { }       # error: `j` is declared twice

const TOP = 10
for j in 10..0 { }              # error: add `by -1`
for j in TOP..=1 { }            # error: this range is empty
for j in n - 1..-1 { }          # error: add `by -1`
parallel j in n..0 { }          # error: this range is empty
let ten = 10
for j in ten..0 { }             # error: this range is empty
for j in i - 1..=0 { }          # error: this range is empty
