# A short loop for each pixel runs in blocked units, which must cover each item once.
out iterations: i32[11, 45]  # expect: iterations[10, 44] = 54
out total: i32          # expect: total = 13365

parallel y in 0..11, x in 0..45 {
    var left = y + x
    var count = 0
    while left > 0 { left -= 1; count += 1 }
    iterations[y, x] += count
    total += count
}
