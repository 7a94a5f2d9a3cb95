# A thread's items update together, unless one fails its check. The lowest such item is reported.
param bad: i32              # given[fine]: bad = 2000
                            # given[late]: bad = 333
param bins = 10
var keys: i32[1100]
out counts: i32[bins]       # expect[fine]: counts = [110, 0, 110, 0, 110, 0, 110, 0, 110, 0]

parallel i in 0..1100 { keys[i] = where(i >= bad and i % 3 == 0, i, i % 10) }
parallel i in 0..1100 {
    if keys[i] % 2 == 0 or keys[i] > 9 {
        counts[keys[i]] += 1    # trap[late]: index 333 is outside axis 0 of `counts`, whose size is 10 (item 333)
    }
}
