# An item stops at its first fault: what it would have done next does not count.
in x: i32[n]            # given: x = [0, 1, 7, 0]
out y: i32[n]

parallel i in 0..n {
    for k in 0..3 {
        assert(k < 2 or x[i] != 7, "too late")
        # trap: index 7 is outside axis 0 of `x`, whose size is 4 (item 2)
        y[i] += x[k * x[i]]
    }
}
