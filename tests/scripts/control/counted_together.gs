# Loops that all items would leave together, were it not for those that skip an iteration or leave early.
in weights: i32[k]      # given: weights = [1, 10, 100, 1000]
param last = 2
out y: i32[4, 3]        # expect: y = [[110, 0, 3333], [101, 1, 3334], [11, 11, 3335], [111, 111, 3336]]

parallel i in 0..4 {
    var skipping = 0
    for j in 0..k {
        if j == i { continue }
        if j > last { break }
        skipping += weights[j]
    }
    var leaving = 0
    for j in 0..k {
        if j == i { break }
        leaving += weights[j]
    }
    var nested = i
    for iteration in 0..=last { for j in 0..k { nested += weights[j] } }
    y[i, 0] = skipping; y[i, 1] = leaving; y[i, 2] = nested
}
