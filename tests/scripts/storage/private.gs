# Each item has its own private array, which is zero again each time it is declared.
param n = 150
out wrong: i32          # expect: wrong = 0
out sum: f64            # expect: sum = 22350

parallel i in 0..n {
    for iteration in 0..2 {
        var own: f64[5]
        var order: i32[5]
        own[(i + iteration) % 5] += i
        for k in 0..5 { order[(k + i) % 5] = k }
        for k in 0..5 {
            sum += own[k]
            if order[k] != (k - i) % 5 { wrong += 1 }
        }
    }
}
