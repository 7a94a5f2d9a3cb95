# However far the loop variable runs past the array, the first item to add there traps.
param n: i64 = 100000000000
param last: i64         # given[unguarded]: last = 100000000000
                        # given[guarded]: last = 2
out loss: f32[3]

# trap[guarded]: the loop variables that index a reduction may take at most 2^28 values outside its array
parallel k in 0..n, i in 0..2 {
    # trap[unguarded]: index 3 is outside axis 0 of `loss`, whose size is 3 (item [3, 0])
    if k <= last { loss[k] += 1.0 }
}
