in weights: f64[m]      # given[full]: weights = [1, 10]
                        # given[empty]: weights = zeros(0)
                        # given[mismatch]: weights = [1]
# body[full]: inner = x / 4
# body[full]: inner = -x
# refused[mismatch]: `inner`
extern fn inner[m](x: f64) -> f64
# body: outer = x > 0
# body: outer = not x > 0 or flag
extern fn outer[count](x: f64, flag: bool) -> bool
# body: never = { bytes[0] += 1 }
extern fn never(bytes: u8[n])

out y: bool[m, count]   # expect[full]: y = [[true, false], [false, true]]
out sum: f64            # expect[full]: sum = -19.5
                        # expect[empty]: sum = 0
parallel k in 0..m, j in 0..count { y[k, j] = outer[j](inner[k](2), false) }
parallel k in 0..m { sum += weights[k] * inner[k](2) }
