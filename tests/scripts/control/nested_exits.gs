# `break`, `continue` and `return` each leave just what they should, from any depth.
param n = 70
out y: i32[n]
out wrong: i32          # expect: wrong = 0
out primes: i32         # expect: primes = 19

# The least factor of `value`, as the first product that hits it.
fn least_factor(value: i32) -> i32 {
    for a in 2..value {
        if a > 2 and a % 2 == 0 { continue }
        var b = a
        while true {
            if a * b > value { break }
            if a * b == value { return a }
            b += 1
        }
    }
    return value
}

parallel i in 0..n {
    if i < 2 { continue }
    y[i] = least_factor(i)
    if y[i] != i { continue }
    primes += 1
}
parallel i in 2..n {
    var factor = 2
    while i % factor != 0 { factor += 1 }
    if factor != y[i] { wrong += 1 }
}
