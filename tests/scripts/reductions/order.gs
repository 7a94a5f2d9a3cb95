# Neighbours are added level by level and an odd last one is carried; the old value comes last.
# At 2^24 an f32 drops a lone 1, so each other order gives another sum.
in x: f32[n]            # given[pairs]: x = [16777216, 1, 1, 1]
                        # given[carried]: x = [1, 1, 16777216, 1, 1]
                        # given[one]: x = [1]
out sum: f32            # expect[pairs]: sum = 16777218
                        # expect[carried]: sum = 16777220
                        # expect[one]: sum = 1
out last: f32           # expect: last = 16777222
out own: f32            # expect: own = 16777218

parallel i in 0..n { sum += x[i] }
last = 16777216.0
parallel i in 0..6 { last += 1.0 }
# Item 0 totals 2^24, as it drops its ones singly, and item 1 totals 2.
parallel i in 0..2 {
    if i == 0 { own += 16777216.0 }
    for k in 0..2 { own += 1.0 }
}
