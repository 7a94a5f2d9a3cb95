# Only an item that does add to an element outside the array traps, and on the line that adds.
param last: i64 = 1     # given[within]: last = 1
                        # given[beyond]: last = 2
out sums: i32[2]        # expect[within]: sums = [3, 3]

fn add(k: i64) {
    if k < 0 or k > last { return }
    sums[k] += 1        # trap[beyond]: index 2 is outside axis 0 of `sums`, whose size is 2 (item [2, 0])
}
parallel k in -1..last + 3, i in 0..3 { add(k) }
