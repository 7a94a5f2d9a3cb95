# Short loops with constant bounds are unrolled, unless the run has fuel.
in x: i32[n, n]             # given: x = range(4, 4)
param reach = 0             # given[inside]: reach = 0
                            # given[beyond]: reach = 1
out around: i32[n, n]       # expect[inside]: around[1, 1] = 45
                            # expect[inside]: around[0, 0] = 60
out evens: i32[n]           # expect[inside]: evens = [4, 16, 28, 40]

parallel r in 0..n, c in 0..n {
    for dy in -1..=1 {
        var row = 0
        for dx in -1..=1 { row += x[(r + dy) % n, (c + dx) % n] }
        around[r, c] += row
    }
}
parallel r in 0..n {
    for c in 0..4 {
        let v = x[r, c + reach]     # trap[beyond]: index 4 is outside axis 1 of `x`, whose size is 4 (item 0)
        if v % 2 == 0 { var w = v; w += 1; evens[r] += w + r * 2 }
    }
}
