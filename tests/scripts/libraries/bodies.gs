# A body may call what the script itself never reaches.
use "lib/large.gs"
use "lib/arrays.gs"
in x: f32[2]                # given: x = [1, 2]
extern fn f[m](k: i32, x: f32[2]) -> u32
use "lib/left.gs"
out y: u32[m]
parallel j in 0..m { y[j] = f[j](left(j) - 11, x) }

# body: f = prime(k) + PRIMES[k + 1]
# body: f = u32(total(x) + drop(TENTH * 40).at.y)
# body: f = checked(4213, k + 2)
# body: f = { var r = rng(1, 2); return unmix(mix_bits(u32(wide(2.0, false, r).x))) }
# body: f = sorted_digit(9080, 3)
# expect[fine]: y = [5, 7, 51, 2, 9]

# body[copied]: f = prime(k)
# trap[copied]: in lib/inner/base.gs:9: index 5 is outside axis 0 of `PRIMES`, whose size is 5, called from f[5]:1 (item 5)
# body[called]: f = checked(10000, k)
# trap[called]: in lib/large.gs:46: too many digits, called from f[5]:1 (item 5)
