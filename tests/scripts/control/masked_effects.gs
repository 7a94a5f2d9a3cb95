# Items that branched away neither load, store, trap nor count.
in x: i32[n]            # given: x = [3, 0, -1, 2, 0, 1, 99]
out y: i32[n]           # expect: y = [40, -1, -2, 60, -1, 120, 0]
out hits: i32[4]        # expect: hits = [0, 1, 1, 1]
out kept: i32[n]        # expect: kept = [-1, 7, 7, 1, 7, 2, 7]

parallel i in 0..n {
    var mine = 7
    if x[i] == 0 {
        y[i] = -1
    } else if x[i] < 0 {
        y[i] = -2
    } else if x[i] < 4 {
        assert(x[i] != 99, "not reached")
        y[i] = 120 // x[i]
        hits[x[i]] += 1
        mine = if x[i] == 3 { -1 } else { x[x[i] + 2] + 0 * x[i] + i32(x[i] == 2) }
    }
    kept[i] = mine
}
