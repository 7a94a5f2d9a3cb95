# Top-level code sees each stage's writes, steers by them, and is seen by the next stage.
inout a: i32[n]         # given: a = [1, 2, 3, 4, 5]
                        # expect: a = [44, 59, 54, 38, 31]
out iterations: i32     # expect: iterations = 4
var b: i32[n]

while true {
    var total = 0
    parallel i in 0..n { b[i] = a[i] + a[(i + 1) % n]; total += a[i] }
    if total > 200 { break }
    swap(a, b)
    iterations += 1
    if iterations % 2 == 0 { continue }
    a[0] -= iterations
}
