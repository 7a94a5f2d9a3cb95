# `continue` still advances the counter.
in stop: i32[n]         # given: stop = [0, 2, 7, 100]
out constant: i32       # expect: constant = 9
out top: i32            # expect: top = 9
out each: i32[n]        # expect: each = [0, 1, 9, 25]

fn odd_sum(limit: i32) -> i32 {
    var sum = 0
    for k in 0..10 {
        if k % 2 == 0 { continue }
        if k >= limit { break }
        sum += k
    }
    return sum
}

constant = odd_sum(7)
top = odd_sum(stop[2])
parallel i in 0..n { each[i] = odd_sum(stop[i]) }
