# The interpreter makes a branch's comparisons as it branches, and repeats a loop's test at its end.
in x: f32[n]                # given: x = [1, 60, nan, 49, 0, -0.0]
param limit = 5
out steps: i32[n]           # expect: steps = [5, 0, 0, 1, 5, 5]
out either: i32[n]          # expect: either = [3, 2, 2, 2, 5, 5]
out both: i32[n]            # expect: both = [0, 1, 5, 3, 4, 5]

parallel i in 0..n {
    var v = x[i]
    var k = 0
    while v < 50 and k < limit { v *= 2; k += 1 }
    steps[i] = k

    v = x[i]
    k = 0
    while k <= 1 or (v <= 4 and k != limit) { v *= 2; k += 1 }
    either[i] = k

    for j in 0..limit {
        if j >= i and 0 < x[i] + 1 { break }
        both[i] += 1
    }
}
