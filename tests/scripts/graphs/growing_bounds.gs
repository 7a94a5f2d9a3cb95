# Each iteration has other bounds, another target, and more items than the last.
out sums: i64[6]        # expect: sums = [0, 6, 120, 2016, 32640, 523776]
out rows: i32[3]        # expect: rows = [1365, 1364, 1360]
var count = 1
for iteration in 0..6 {
    parallel i in 0..count { sums[iteration] += i }
    parallel k in 0..min(iteration + 1, 3), i in 0..count { rows[k] += 1 }
    count *= 4
}
