# A trap names the library's file and line, in code that is copied in or compiled for its arrays.
use "lib/left.gs"
use "lib/arrays.gs"
param k = 0                 # given[copied]: k = 4
param by = 1.0              # given[stage]: by = 0
inout x: f32[n]             # given: x = [1, 2, 3]
                            # given[array]: x = [1, 2]
out y: u32[2]
parallel i in 0..2 { y[i] = prime(k + i) }
scale(x, by)
x[0] = third(x)
assert(x[0] < 3, "the script's own")    # trap[own]: the script's own

# trap[copied]: in lib/inner/base.gs:9: index 5 is outside axis 0 of `PRIMES`, whose size is 5, called from traps.gs:9 (item 1)
# trap[stage]: in lib/arrays.gs:14: no scale, called from traps.gs:10 (item 0)
# trap[array]: in lib/arrays.gs:9: index 2 is outside axis 0 of `x`, whose size is 2, called from traps.gs:11
