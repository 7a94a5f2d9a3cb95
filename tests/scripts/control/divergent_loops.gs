# Each item leaves a loop at its own time, and keeps the values that it left with.
param n = 300
out steps: i32[n]       # expect: steps[0] = 0
                        # expect: steps[26] = 111
                        # expect: steps[299] = 16
                        # expect: sum(steps) = 14167
out peak: i32[n]        # expect: peak[26] = 9232

parallel i in 0..n {
    var value = i + 1
    var count = 0
    var highest = value
    while value != 1 {
        if value % 2 == 0 { value //= 2 } else { value = 3 * value + 1 }
        highest = max(highest, value)
        count += 1
    }
    steps[i] = count
    peak[i] = highest
}
