# A check does not run early: not before an empty loop, nor in an empty stage.
in x: i32[n]            # given: x = [1, 2]
param zero = 0
param far = 9
out y: i32[n]           # expect: y = [0, 0]

parallel i in 0..zero { y[far] += x[far] // zero }
parallel i in 0..n {
    for k in 0..zero { y[i] += x[far] // zero }
    while y[i] > 0 { y[i] -= x[far] }
    if i >= n { y[i] = x[far] }
}
