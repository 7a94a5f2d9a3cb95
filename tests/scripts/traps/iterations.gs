# A trap names the iteration of each top-level loop that it is in, whether the host or a graph runs those.
param place: i32        # given[stage]: place = 0
                        # given[beside]: place = 1
                        # given[between]: place = 2
                        # given[function]: place = 3
                        # given[test]: place = 4
                        # given[after]: place = 5
                        # given[pairs]: place = 6
                        # given[swap]: place = 7
var a: i32[4]
var b: i32[4]
var longer: i32[place]

fn settle(t: i32) {
    var left = 3
    while left > 0 {
        left -= 1
        if left == 2 { continue }
        # trap[function]: settling (item 0, iteration [6, 2])
        parallel i in 0..4 { a[i] += 1; assert(place != 3 or t < 6 or left > 0, "settling") }
    }
}

for t in 4..=7 {
    # These two are one group of a graph, and a loop follows at once.
    # trap[stage]: index 4 is outside axis 0 of `a`, whose size is 4 (item 3, iteration 7)
    parallel i in 0..4 { a[i + i32(place == 0 and t == 7)] += 1 }
    # trap[beside]: beside (item 2, iteration 5)
    parallel i in 0..4 { b[i] += 1; assert(place != 1 or t + i < 7 or t < 5, "beside") }
    while b[0] < 0 { assert(false) }
    assert(place != 2 or b[0] < 3, "between")   # trap[between]: between (iteration 6)
    settle(t)
    if place == 3 { settle(0) }
    # trap[swap]: `swap` needs equal shapes, but `longer` is [7] and `b` is [4] (iteration 5)
    if place == 7 and t == 5 { swap(longer, b) }
}

var k = 0
# trap[test]: index 4 is outside axis 0 of `b`, whose size is 4 (iteration 4)
while place == 4 and b[k] > 0 { k += 1 }
# trap[pairs]: 7 (iteration [-1, 1])
for i in -2..0, j in 9..0 by -2 { assert(place != 6 or i < -1 or j > 7, "{}", j) }
parallel i in 0..4 { assert(place != 5, "after") }      # trap[after]: after (item 0)
