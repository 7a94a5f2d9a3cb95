# Valid code that is most likely a slip keeps its meaning, and draws a warning.
param i = 7
param x = 1.0
const MANY = 10 ** 10

print("{}", i > 0 & i < 5)      # warning: `&` binds tighter
                                # prints: true
print("{}", i == 0 | i == 3)    # warning: `|` binds tighter
                                # prints: false
print("{}", (i - 4) ^ 2)        # warning: for a power, write `**`
                                # prints: 1
print("{}", 2 ^ i)              # warning: exclusive or
                                # prints: 5
print("{}", MANY)               # warning: `MANY` is beyond the range of `i32`, and gives 1410065408
                                # prints: 1410065408
print("{}", x + 1e-50)          # warning: beyond the range of `f32`, and gives 0
                                # prints: 1.0
print("{}", x * 1e300)          # warning: beyond the range of `f32`, and gives inf
                                # prints: inf

# None of these does.
print("{} {} {}", (i > 0) & (i < 5), 0 < (i & 3) < 5, i & 1 == 1)   # prints: false true true
print("{} {}", i ^ 0x2, i ^ 1)                                      # prints: 5 6
print("{} {}", i64(10 ** 10), (1 << 31) - 1)                        # prints: 10000000000 2147483647
print("{} {}", u32(0x9E3779B9 * 3), f64(1e300))                     # prints: 3668340011 1e300

out hidden: f32         # expect: hidden = 0
if true { let hidden = 1.0 }
var hidden = 2.0        # warning: this hides the result `hidden`
