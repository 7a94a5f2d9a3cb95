# Each of these is near to a likely slip, and is not one.
param i = 7
const ONE = 1

print("{} {} {}", (i > 0) & (i < 5), 0 < (i & 3) < 5, i & 1 == 1)   # prints: false true true
print("{} {}", i ^ 0x2, i ^ 1)                                      # prints: 5 6
print("{} {}", i64(10 ** 10), (1 << 31) - 1)                        # prints: 10000000000 2147483647
print("{} {}", u32(0x9E3779B9 * 3), u32(0x9E3779B9) * 3)            # prints: 3668340011 3668340011
print("{} {}", u32(2654435769 * 3), u32(i) * 0 + 0x9E3779B9 * 3)    # prints: 3668340011 3668340011
print("{} {}", i32(1 << 31), i | 1 << 31)                           # prints: -2147483648 -2147483641
print("{} {}", -i & ~(1 << 31), u32(i) | ~0 >> 1)                   # prints: 2147483641 2147483647
print("{} {}", clz(1), i32(1) << 31)                                # prints: 31 -2147483648
print("{} {} {}", f64(1e300), 1 / 0, log(0))                        # prints: 1e300 inf -inf
print("{} {} {}", 1 + exp(-800), 0.0e5, 1e-45 > 0)                  # prints: 1.0 0.0 true
var flags = 0
flags |= 1 << 31

let twice = 1
let twice = twice * 2
param scale = 2
let scale = scale * 2
if true { const ONE = 2 }

for j in 2..ONE { }
for j in 3..3 { }
for j in -i..0 { }
param low = -3
for j in low..0 { }
