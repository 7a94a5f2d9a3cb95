# A range may end at its type's last value, be empty or run backwards, and is read once.
# fuel: 100
param top = 2147483647
param wide: u64 = 0xFFFF_FFFF_FFFF_FFFF
out each: i32[2, 5]     # expect: each = [[3, 2, 0, 3, 1], [4, 3, 0, 4, 0]]
out items: i32[4]       # expect: items = [3, 3, 0, 7]
out ends: i32[2]        # expect: ends = [2147483647, -2147483648]

parallel i in 0..2 {
    for k in top - 2 - i..=top { each[i, 0] += 1 }
    for k in wide - 1 - u64(i)..=wide { each[i, 1] += 1 }
    for k in top..-top + i { each[i, 2] += 1 }
    var end = 3 + i
    for k in 0..end { end += 1; each[i, 3] += 1 }
    for k in i..=0 { each[i, 4] += 1 }
}
parallel i in top - 2..=top { items[0] += 1; ends[0] max= i }
parallel i in wide - 2..=wide { items[1] += 1 }
parallel i in top..-top { items[2] += 1 }
parallel i in -top - 1..-top + 6 { items[3] += 1; ends[1] min= i }
