# Short branches in a full tile: an item that skips one must not read, check or write.
in x: i32[n]                # given: x = range(600)
out y: i32[n]               # expect: y[0] = -1
                            # expect: y[1] = 0
                            # expect: y[2] = 3
                            # expect: y[3] = 0
                            # expect: y[598] = 599
                            # expect: y[599] = 598
out total: i32              # expect: total = 120000

parallel i in 0..n {
    var v = -1
    if i % 3 == 0 and i > 0 { continue }
    if i % 2 == 1 { v = x[i - 1] } else if i > 0 { v = x[i + 1] }
    y[i] = v
    total += max(v, 0)
}
