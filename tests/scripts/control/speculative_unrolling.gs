# A compiled loop that only computes runs eight iterations at once, and rolls them back if it should
# have exited. Items exit in each of the eight, for each kind of reason.
in a: i32[n]            # given: a = range(40)
param top = 2147483647
out rising: i32[n]      # expect: sum(rising) = 780
out falling: i32[n]     # expect: sum(falling) = 1180
out escaped: i32[n]     # expect: sum(escaped) = 675
out wrapped: i32[n]     # expect: sum(wrapped) = 820
out broken: f32[n]      # expect: broken[20] = 1048576

parallel i in 0..n {
    let bound = a[i]
    var up = 0
    while up < bound { up += 1 }
    rising[i] = up

    var down = i64(100)
    var is_odd = false
    while down > i64(100 - bound) { down -= 1; is_odd = not is_odd }
    falling[i] = 100 - i32(down) + 20 * i32(is_odd)

    var iterations = 0
    var x = 0.0
    while iterations < 25 and x < f32(bound) { x += 1.0; iterations += 1 }
    escaped[i] = iterations

    # This is in bounds again eight iterations after it has wrapped.
    var near = top - bound
    var count = 0
    while near >= -top + 2 { near += 1; count += 1 }
    wrapped[i] = count

    var power = 1.0
    for j in 0..top {
        if j == bound { break }
        power *= 2
    }
    broken[i] = power
}
