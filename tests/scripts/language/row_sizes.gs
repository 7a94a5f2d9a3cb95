in x: f32[n]            # given: x = [1, 2, 3]
in y: f32[m]            # given[fine]: y = [1, 1, 1]
                        # given[short]: y = [1, 1]
out d: f32              # expect[fine]: d = 6
fn inner(a: f32[n], b: f32[n]) -> f32 {     # trap[short]: axis 0 of `b` has size 2, not `n`
    var total = 0.0
    for i in 0..n { total += a[i] * b[i] }
    return total
}
d = inner(x, y)
