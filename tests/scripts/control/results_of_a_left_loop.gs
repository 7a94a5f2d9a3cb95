# An unrolled loop may be left in any of its iterations, and entered again from there.
param n = 10
out iterations: i32[n]  # expect: iterations = [0, 0, 1, 7, 2, 5, 8, 16, 3, 19]
out reached: i32[n]     # expect: reached = [0, 3, 6, 9, 12, 15, 18, 21, 24, 27]

parallel i in 0..n {
    var x = i
    var count = 0
    while x > 1 { x = where(x & 1 == 0, x >> 1, 3 * x + 1); count += 1 }
    iterations[i] = count

    var position = 0
    var steps = 0
    for round in 1..=n - 7 {
        while position < round * i { position += 1; steps += 1 }
    }
    reached[i] = steps
}
