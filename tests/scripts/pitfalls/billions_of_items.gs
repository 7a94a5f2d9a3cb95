# A count of items does not wrap at 2^31.
# scale: huge
param n: i64            # given: n = 3000000000
out count: i64          # expect: count = 3000000000
out last: i64           # expect: last = 2999999999
out grid: i64           # expect: grid = 4900000000

parallel i in 0..n { count += 1; last max= i }
parallel y in 0..70000, x in 0..70000 { grid += 1 }
