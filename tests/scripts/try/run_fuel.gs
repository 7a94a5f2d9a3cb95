# A call draws on its item's fuel. If that runs out, the `try` catches it, and none is left.
fn spin(times: i32) -> i32 {
    var done = 0
    while done != times { done += 1 }   # trap[more]: out of fuel (item 1)
    return done
}
in times: i32[n]        # given: times = [3, 11, 10]
param after: i32        # given[ends]: after = 0
                        # given[more]: after = 1
out y: i32[n]           # expect[ends]: y = [3, -1, 10]
# fuel: 10
parallel i in 0..n { y[i] = (try(fuel = 1000) spin(times[i]) else -1) + spin(after) }
