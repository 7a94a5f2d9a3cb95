# A tier may run the items of a sum of columns row by row. The lowest that fails still traps.
var a: i32[90, 40]
out sums: i32[40]
parallel r in 0..90, c in 0..40 { a[r, c] = i32(not (r == 1 and c == 30 or r == 80 and c == 2)) }
parallel c in 0..40, r in 0..90 { sums[c] += 6 // a[r, c] }    # trap: division by zero (item [2, 80])
