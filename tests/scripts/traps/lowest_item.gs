# The lowest failing item is reported, though higher ones fail sooner and on earlier lines.
param n = 3000
param first: i32        # given[start]: first = 0
                        # given[middle]: first = 1234
                        # given[end]: first = 2999
out y: i32[n]

parallel i in 0..n {
    # trap[end]: index 3000 is outside axis 0 of `y`, whose size is 3000 (item 2999)
    if i > first or i == n - 1 { y[i + n * i32(i > first) + i32(i == first)] = 1; continue }
    var wait = 0
    if i == first { while wait < 50 { wait += 1 } }
    # trap[start]: slow (item 0)
    # trap[middle]: slow (item 1234)
    assert(wait == 0, "slow")
}
