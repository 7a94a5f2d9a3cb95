fn spin(times: i32) -> i32 {
    var done = 0
    while done != times { done += 1 }
    return done
}
fn twice(times: i32) -> i32 { return (try(fuel = 4) spin(times) else 100) + spin(2) }

in times: i32[n]        # given: times = [0, 4, 5, 6, 1000]
out exact: i32[n]       # expect: exact = [0, 4, 5, -1, -1]
out nested: i32[n]      # expect: nested = [2, 6, 102, 102, 102]
out short: i32[n]       # expect: short = [2, -1, -1, -1, -1]
out varying: i32[n]     # expect: varying = [0, -1, 5, 6, -1]
parallel i in 0..n {
    exact[i] = try(fuel = 5) spin(times[i]) else -1
    nested[i] = try(fuel = 7) twice(times[i]) else -1
    short[i] = try(fuel = 5) twice(times[i]) else -1
    varying[i] = try(fuel = 3 * i) spin(times[i]) else -1
}
