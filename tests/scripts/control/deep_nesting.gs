# Masks hold at depth: each item stops at its own level, inside a loop that others go on with.
out depth: i32[40]      # expect: sum(depth) = 1560
                        # expect: depth[39] = 78

parallel i in 0..40 {
    var d = 0
    for iteration in 0..2 {
        if i > 0 { d += 1; if i > 1 { d += 1; if i > 2 { d += 1; if i > 3 { d += 1; if i > 4 { d += 1
        if i > 5 { d += 1; if i > 6 { d += 1; if i > 7 { d += 1; if i > 8 { d += 1; if i > 9 { d += 1
        if i > 10 { d += 1; if i > 11 { d += 1; if i > 12 { d += 1; if i > 13 { d += 1
        if i > 14 { d += 1; if i > 15 { d += 1; if i > 16 { d += 1; if i > 17 { d += 1
        if i > 18 { d += 1; if i > 19 { d += 1; if i > 20 { d += 1; if i > 21 { d += 1
        if i > 22 { d += 1; if i > 23 { d += 1; if i > 24 { d += 1; if i > 25 { d += 1
        if i > 26 { d += 1; if i > 27 { d += 1; if i > 28 { d += 1; if i > 29 { d += 1
        if i > 30 { d += 1; if i > 31 { d += 1; if i > 32 { d += 1; if i > 33 { d += 1
            for rest in 34..i { d += 1 }
            continue
        } } } } } } } } } } } } } } } } } } } } } } } } } } } } } } } } } }
    }
    depth[i] = d
}
